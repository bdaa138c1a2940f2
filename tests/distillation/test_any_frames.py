"""What each kind of recording gives, against what the env gave."""

import copy
import resource
import tracemalloc
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from PIL import Image
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_visgen import FrameStackReplayBuffer, robustify
from sb3_visgen.observations.entries import take_rows, to_entries
from sb3_visgen.robust.jumble import jumbled
from tests.support.models import IMAGE, NoiseEnv, Probe, noise_envs
from tests.support.recordings import QUICK, Net, frames, numbered, read_all, write_video

LAST = spaces.Box(0, 255, (36, 40, 3), np.uint8)
GREY = spaces.Box(0, 255, (36, 40, 1), np.uint8)
CAMERA_AND_STATE = spaces.Dict(camera=LAST, state=spaces.Box(-5, 9, (2,)))
FRAMES = frames()


def ppo(env, algo=PPO, **kwargs):
    env = NoiseEnv(env) if isinstance(env, spaces.Space) else env
    name = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
    policy_kwargs = {"net_arch": [], "normalize_images": name == "Mlp" or env.observation_space["camera"].dtype == np.uint8}
    if algo is RecurrentPPO:
        name, policy_kwargs["lstm_hidden_size"] = f"{name}Lstm", 4
    return algo(f"{name}Policy", env, n_steps=8, batch_size=8, n_epochs=1, policy_kwargs=policy_kwargs, seed=0, **kwargs)


def assert_same(actual, expected, **tolerance):
    actual, expected = to_entries(actual), to_entries(expected)
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        assert actual[key].shape == values.shape
        np.testing.assert_allclose(actual[key].astype(float), values, **tolerance)


@pytest.mark.parametrize(
    ("recordings", "lengths"),
    [
        (FRAMES, [24]),
        (th.tensor(FRAMES).float().requires_grad_(), [24]),
        (th.tensor(FRAMES).bfloat16(), [24]),
        (FRAMES.astype(">f8"), [24]),
        (list(FRAMES), [24]),
        (tuple(th.tensor(FRAMES)), [24]),
        ([FRAMES[:4], FRAMES[:0], FRAMES[4:]], [4, 20]),
        ([list(FRAMES[:11]), list(FRAMES[11:])], [11, 13]),
        (FRAMES.transpose(0, 2, 3, 1), [24]),
        ({"observations": FRAMES, "actions": np.zeros(24), "terminals": np.arange(24) == 9}, [10, 14]),
        ({"obs": FRAMES, "episode_starts": np.arange(24) % 8 == 0}, [8, 8, 8]),
        ([{"obs": frame, "dones": index == 2} for index, frame in enumerate(FRAMES)], [3, 21]),
    ],
)
def test_arrays(recordings, lengths):
    observations, found, _ = read_all(recordings, ppo(IMAGE))
    assert observations.dtype == np.uint8 and np.array_equal(observations, FRAMES) and found == lengths


def test_dicts_and_lists_of_them():
    columns = {"camera": frames(40, LAST.shape), "state": np.arange(80.0).reshape(40, 2)}
    rows = [take_rows(columns, index) for index in range(40)]
    episodes = [take_rows(columns, slice(20)), take_rows(columns, slice(20, None))]
    for recordings, lengths in [(columns, [40]), (rows, [40]), ([rows[:3], rows[3:]], [3, 37]), (episodes, [20, 20])]:
        observations, found, _ = read_all(recordings)
        assert_same(observations, columns)
        assert found == lengths
    observations, _, _ = read_all(columns | {"note": "unused"}, ppo(CAMERA_AND_STATE))
    assert_same(observations, columns | {"camera": columns["camera"].transpose(0, 3, 1, 2)})


def test_array_files(tmp_path):
    (folder := tmp_path / "episodes").mkdir()
    np.save(folder / "run10.npy", FRAMES[5:])
    np.savez_compressed(folder / "run2.npz", pictures=FRAMES[:5])
    np.savez(tmp_path / "unnamed.npz", FRAMES[:5], FRAMES[5:])
    np.savez(tmp_path / "steps.npz", obs=FRAMES, dones=np.arange(24) == 4)
    for path in (folder, str(folder), [folder / "run2.npz", folder / "run10.npy"], *tmp_path.glob("*.npz")):
        observations, lengths, _ = read_all(path)
        assert np.array_equal(observations, FRAMES) and lengths == [5, 19]


def test_files_of_one_frame_each_are_an_episode_for_each_folder(tmp_path):
    for index, frame in enumerate(FRAMES):
        (folder := tmp_path / f"run {index // 14}").mkdir(exist_ok=True)
        np.save(folder / f"{index}.npy", frame)
    observations, lengths, _ = read_all(tmp_path, ppo(IMAGE))
    assert np.array_equal(observations, FRAMES) and lengths == [14, 10]


def test_a_folder_may_have_more_files_than_can_be_open(tmp_path):
    for index in range(300):
        np.save(tmp_path / f"{index}.npy", FRAMES[:2])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))  # That of macOS
    try:
        assert read_all(tmp_path)[1] == [2] * 300
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_shrunk_video_keeps_the_colours_of_single_pixels(tmp_path):
    columns = np.tile(np.array([[255, 0, 0], [0, 0, 255]], np.uint8), (2, 36, 18, 1))
    video = write_video(tmp_path / "a.mp4", columns.repeat(16, 1).repeat(16, 2))
    red = read_all(video, ppo(IMAGE))[0][:, 0]
    assert red[..., ::2].mean() - red[..., 1::2].mean() > 100


def test_a_large_file_is_not_loaded(tmp_path):
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.uint8, (100_000, 3, 36, 36))[:] = 7
    robustify(Net(), FRAMES, **QUICK)  # For its imports
    tracemalloc.start()
    robustify(Net(), tmp_path / "large.npy", **QUICK)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6 < (tmp_path / "large.npy").stat().st_size / 4


def normalized(venv, **kwargs):
    venv = VecNormalize(venv, clip_obs=1e3, **kwargs)
    venv.reset()
    for _ in range(30):
        venv.step([0])
    venv.training = False
    return venv


WRAPPERS = {
    "stack": (LAST, lambda venv: VecFrameStack(venv, 3)),
    "grey stack": (GREY, lambda venv: VecFrameStack(venv, 3)),
    "first stack": (IMAGE, lambda venv: VecFrameStack(venv, 2)),
    "float stack": (spaces.Box(0, 1, (36, 40, 3)), lambda venv: VecFrameStack(venv, 2)),
    "dict stack": (CAMERA_AND_STATE, lambda venv: VecFrameStack(venv, 2)),
    "state statistics": (CAMERA_AND_STATE, lambda venv: normalized(VecFrameStack(venv, 2), norm_obs_keys=["state"])),
    "statistics, then stack": (CAMERA_AND_STATE, lambda venv: VecFrameStack(normalized(venv, norm_obs_keys=["state"]), 2)),
    "pixel statistics": (LAST, lambda venv: normalized(VecTransposeImage(venv))),
}


class Recorder(gym.Wrapper):
    """Keeps the observations on which an agent acts, by episode."""

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        self.episodes = [*getattr(self, "episodes", []), [observation]]
        return observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.episodes[-1] += [] if truncated else [observation]
        return observation, reward, terminated, truncated, info


def played(model, recorder):
    """What the model has seen in some steps, as a batch."""
    recorder.episodes = []
    seen = [to_entries(model.env.reset())]
    seen += [to_entries(model.env.step(np.zeros(1, int))[0]) for _ in range(12)]
    return {key: np.concatenate([step[key] for step in seen]) for key in seen[0]}


def as_seen(observations, spec):
    entries = to_entries(observations)
    for key in spec.standardized.keys() & spec.images.keys():
        entries[key] = (entries[key] - spec.standardized[key].mean) / spec.standardized[key].std
    return entries


@pytest.mark.parametrize("name", WRAPPERS)
def test_an_envs_frames_become_what_its_wrappers_give(name):
    space, wrap = WRAPPERS[name]
    recorder = Recorder(NoiseEnv(space))
    model = ppo(wrap(DummyVecEnv([lambda: recorder])))
    seen = played(model, recorder)
    observations, lengths, spec = read_all(recorder.episodes, model)
    assert lengths == [5, 5, 3]
    assert_same(as_seen(observations, spec), seen, atol=1e-5)


@pytest.mark.parametrize("shape", [(36, 40), (36, 40, 3)])
def test_gymnasiums_stack(shape):
    recorder = Recorder(NoiseEnv(spaces.Box(0, 255, shape, np.uint8)))
    model = ppo(gym.wrappers.FrameStackObservation(recorder, 4))
    seen = played(model, recorder)
    assert_same(read_all(recorder.episodes, model)[0], seen)


@pytest.mark.parametrize(
    ("buffer_class", "options"),
    [
        (ReplayBuffer, {}),
        (ReplayBuffer, {"optimize_memory_usage": True, "handle_timeout_termination": False}),
        (FrameStackReplayBuffer, {}),
        (FrameStackReplayBuffer, {"compress": True}),
    ],
)
@pytest.mark.parametrize("n_steps", [6, 10, 14])
def test_replay_buffers(buffer_class, options, n_steps):
    buffer = buffer_class(20, IMAGE, spaces.Discrete(3), n_envs=2, **options)
    for step in range(n_steps):
        dones = np.array([step == 4, step == 7])
        buffer.add(numbered([step, 100 + step]), numbered([step + 1, 101 + step]), np.zeros(2), np.zeros(2), dones, [{}] * 2)
    oldest = 0 if n_steps < 10 else n_steps - 10 + ("optimize_memory_usage" in options)
    observations, lengths, _ = read_all(buffer)
    assert np.array_equal(observations, numbered([*range(oldest, n_steps), *range(100 + oldest, 100 + n_steps)]))
    expected = [5 - oldest, n_steps - 5, min(8, n_steps) - oldest, n_steps - 8]
    assert lengths == [length for length in expected if length > 0]


@pytest.mark.parametrize("buffer_class", [DictReplayBuffer, FrameStackReplayBuffer])
def test_a_replay_buffer_holds_raw_observations(buffer_class, tmp_path):
    recorder = Recorder(NoiseEnv(spaces.Dict(CAMERA_AND_STATE.spaces | {"camera": IMAGE, "gear": spaces.Discrete(3)})))
    venv = VecNormalize(DummyVecEnv([lambda: recorder]), norm_obs_keys=["state"])
    model = DQN("MultiInputPolicy", venv, buffer_size=50, replay_buffer_class=buffer_class).learn(12)
    model.save_replay_buffer(tmp_path / "replay.pkl")
    steps = [step for episode in recorder.episodes for step in episode][:12]
    expected = venv.normalize_obs({key: np.stack([step[key] for step in steps]) for key in steps[0]})
    for recordings in (model.replay_buffer, tmp_path / "replay.pkl"):
        observations, lengths, _ = read_all(recordings, model)
        assert_same(observations, expected, atol=1e-5)
        assert lengths == [5, 5, 2]


@pytest.mark.parametrize("algo", [PPO, RecurrentPPO])
@pytest.mark.parametrize("space", [IMAGE, spaces.Dict(CAMERA_AND_STATE.spaces | {"camera": IMAGE})])
def test_a_rollout_buffer_holds_standardised_observations(algo, space):
    recorders = [Recorder(NoiseEnv(space, length=length)) for length in (5, 3)]
    venv = DummyVecEnv([lambda env=env: env for env in recorders])
    venv.observation_space = copy.deepcopy(space)  # VecNormalize changes it in place.
    venv = VecNormalize(venv, training=False, clip_obs=1e3)
    for moments in to_entries(venv.obs_rms).values():
        moments.mean, moments.var = moments.mean + 3, moments.var * 4
    model = ppo(venv, algo).learn(16)
    steps = [to_entries(step) for env in recorders for step in [step for steps in env.episodes for step in steps][:8]]
    raw = {key: np.stack([step[key] for step in steps]) for key in steps[0]}
    observations, lengths, _ = read_all(model.rollout_buffer, model)
    assert model.rollout_buffer.generator_ready and lengths == [5, 3, 3, 3, 2]
    assert_same(observations, raw | ({"state": (raw["state"] - 3) / 2} if "state" in raw else {}), atol=1e-5)


def test_a_partly_filled_rollout_buffer():
    buffer = RolloutBuffer(8, IMAGE, spaces.Discrete(3), n_envs=2)
    for step in range(3):
        buffer.add(numbered([step, 10 + step]), np.zeros(2), np.zeros(2), np.array([step == 2, 0]), th.zeros(2), th.zeros(2))
    observations, lengths, _ = read_all(buffer)
    assert np.array_equal(observations, numbered([0, 1, 2, 10, 11, 12])) and lengths == [2, 1, 3]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset(require, monkeypatch, tmp_path):
    minari = require("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = spaces.Dict(camera=LAST, mission=spaces.Text(5))
    steps = dict(actions=[0] * 3, rewards=[0.0] * 3, terminations=[False] * 3, truncations=[False, False, True], infos={})
    pictures = numbered(range(0, 240, 20), LAST.shape)
    episodes = [{"camera": part, "mission": ["go"] * 4} for part in np.split(pictures, 3)]
    buffers = [minari.data_collector.EpisodeBuffer(observations=episode, **steps) for episode in episodes]
    dataset = minari.create_dataset_from_buffers("ours-v0", buffers, observation_space=space, action_space=spaces.Discrete(3))
    for recordings in (dataset, tmp_path / "ours-v0"):
        observations, lengths, _ = read_all(recordings)
        assert_same(observations, {"camera": pictures}, atol=2)
        assert lengths == [4, 4, 4]
    assert read_all(dataset, n_states=9)[1] == [4, 4]
    assert_same(read_all(dataset.filter_episodes(lambda episode: episode.id == 1))[0], {"camera": pictures[4:8]}, atol=2)


def colored(n):
    """Frames of (48, 64, 3), which get redder, with a blue left half."""
    pictures = np.zeros((n, 48, 64, 3), np.uint8)
    pictures[..., 0] = 20 * np.arange(n).reshape(-1, 1, 1)
    pictures[:, :, :32, 2] = 200
    return pictures


@pytest.fixture(params=["mp4", "mkv", "png"])
def footage(request, tmp_path):
    for name, pictures in [("run2", colored(6)), ("run10", colored(4))]:
        if request.param == "png":
            (tmp_path / name).mkdir()
            for index, picture in enumerate(pictures):
                Image.fromarray(picture).save(tmp_path / name / f"{5 * index}.png")
        else:
            write_video(tmp_path / f"{name}.{request.param}", pictures)
    return tmp_path


def test_footage_as_it_is_or_as_described(footage):
    pictures = np.concatenate([colored(6), colored(4)])
    observations, lengths, _ = read_all(footage)
    assert lengths == [6, 4] and observations.dtype == np.uint8 and np.abs(observations - pictures.astype(int)).mean() < 3
    described, _, spec = read_all(footage, channels_first=True, value_range=(-1, 1))
    assert_same(described, observations.transpose(0, 3, 1, 2) / 127.5 - 1, atol=1e-5)
    assert spec.images["observation"].color_range() == (-1, 1)
    assert read_all(footage, frame_channels=1)[0].shape == (10, 48, 64, 1)


def test_footage_takes_the_agents_size_grey_and_stack(footage):
    observations, _, _ = read_all(footage, ppo(VecFrameStack(noise_envs(1, observation_space=GREY), 3)))
    assert observations.shape == (10, 3, 36, 40)
    red, blue = 0.299 * 20, 0.114 * 200
    np.testing.assert_allclose(observations[4, :, 18, [5, 35]], red * np.array([2, 3, 4]) + [[blue], [0]], atol=4)
    assert not observations[6, :2].any()
    floats, _, _ = read_all(footage, ppo(spaces.Box(0, 1, (20, 24, 3))))
    np.testing.assert_allclose(floats[5, 10, 3], [100 / 255, 0, 200 / 255], atol=0.03)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.webm", "a.avi", "a.mpg", "photos"])
def test_long_footage_is_thinned_out_in_runs(name, tmp_path):
    """Each frame shows its number in binary."""
    bits = (np.arange(200)[:, None] >> np.arange(8)) % 2
    pictures = np.tile((255 * bits).astype(np.uint8).repeat(8, axis=1)[:, None, :, None], (1, 32, 1, 3))
    if name == "photos":
        (tmp_path / name).mkdir()
        for index, picture in enumerate(pictures):
            Image.fromarray(picture).save(tmp_path / name / f"{index}.png")
    else:
        write_video(tmp_path / name, pictures, {"a.webm": "libvpx", "a.mpg": "mpeg2video"}.get(name, "libx264"))

    def numbers(n_states):
        observations, lengths, _ = read_all(tmp_path / name, n_states=n_states)
        return np.split((observations[:, 16, 4::8, 0] > 127) @ 2 ** np.arange(8), np.cumsum(lengths)[:-1])

    assert np.array_equal(numbers(200), [np.arange(200)])
    runs = numbers(50)
    assert all((np.diff(run) == 1).all() for run in runs)
    kept = np.concatenate(runs)
    assert 40 <= len(set(kept)) <= len(kept) <= 50 and kept.min() < 50 and kept.max() > 150


def test_footage_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", colored(3))
    write_video(tmp_path / "b.mp4", colored(3)[:, :32])
    with pytest.raises(ValueError, match=r"b\.mp4 has a frame of 64x32 pixels, but the first of the recordings has 64x48"):
        read_all(tmp_path)
    Image.fromarray(colored(1)[0]).save(tmp_path / "thumbnail.png")
    with pytest.raises(ValueError, match="of one kind"):
        read_all(tmp_path)
    monkeypatch.setattr("sb3_visgen.distillation.recorded.limit.free_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="Lower `n_states`"):
        read_all(tmp_path / "a.mp4")


@pytest.mark.parametrize("value_range", [(0, 1), (0, 255), (-1, 1)])
def test_the_range_of_floats_is_inferred(value_range):
    pictures = value_range[0] + FRAMES / 255 * np.ptp(value_range)
    depth = 0.3 + FRAMES[:, :1] / 50
    _, _, spec = read_all({"a": pictures.astype(np.float32), "b": depth, "c": FRAMES[:, 0].astype(int) % 5})
    assert [image.kind for image in spec.images.values()] == ["color", "depth", "segmentation"]
    assert spec.images["a"].color_range() == value_range
    _, _, spec = read_all(np.concatenate([pictures, depth], axis=1), frame_channels=4)
    assert spec.images["observation"].color_range() == value_range


def test_the_options_describe_a_modules_recordings():
    _, _, spec = read_all({"a": FRAMES / 64 - 2, "b": FRAMES}, value_range={"a": (-2, 2)}, frame_channels=1, depth_keys=["b"])
    assert spec.images["a"].color_range() == (-2, 2) and spec.images["a"].n_frames == 3 and spec.images["b"].kind == "depth"


@pytest.mark.parametrize(
    ("recordings", "space", "message"),
    [
        (FRAMES[:, :, :30], IMAGE, r"shape \(3, 36, 36\), but each recorded observation has \(3, 30, 36\)"),
        (FRAMES[:, :1], IMAGE, "seem to have 3 channels each, and the recorded ones have 1"),
        (FRAMES.reshape(12, 2, 3, 36, 36), IMAGE, "one observation in each row"),
        (list(FRAMES[:, None]), IMAGE, "Of a VecEnv"),
        (FRAMES / 255, IMAGE, "from 0 to 255, but the recorded ones go from 0 to 1"),
        (FRAMES, spaces.Box(0, 1, (3, 36, 36)), "from 0 to 1, but the recorded ones go from 0 to 255"),
        (FRAMES, CAMERA_AND_STATE, "observes a dict of .*, but the recordings are one array"),
        ({"camera": frames(4, LAST.shape)}, CAMERA_AND_STATE, r"a dict of \['camera'\]"),
        ({"camera": frames(4, LAST.shape), "state": np.zeros((4, 1))}, CAMERA_AND_STATE, "no frame stack explains"),
        ({"camera": FRAMES, "state": np.zeros((4, 2))}, None, "a row for each observation"),
        ({"obs": FRAMES, "dones": np.zeros(3)}, None, "24 observations, but 3 rows of 'dones'"),
        ([FRAMES[0], FRAMES[1, :, :20]], None, "one shape throughout"),
        ([FRAMES, FRAMES[:20] / 255], None, "episode 0 has 'observation' as uint8.*episode 1 has 'observation' as float64"),
        ([(FRAMES[0], {}), FRAMES[1]], None, r"\(observation, info\) pair"),
        ({"train": NoiseEnv()}, None, "must hold numbers, but these hold NoiseEnv"),
        (np.zeros((36, 36, 3), np.uint8), None, "no image"),
        (FRAMES / 64 - 2, None, "go from -2 to 1.98.*Set `value_range`"),
        (FRAMES * np.nan, IMAGE, "NaN"),
        ([], None, "no observations"),
        (FRAMES[:1], None, "at least two"),
        (ReplayBuffer(4, IMAGE, spaces.Discrete(3)), None, "ReplayBuffer is empty"),
        ("no/such_folder", None, "neither a path that exists nor the id of an env"),
        ("my old recordings", None, "neither a path that exists nor the id of an env"),
    ],
)
def test_what_does_not_fit_is_refused(recordings, space, message):
    with pytest.raises(ValueError, match=message):
        robustify(Net() if space is None else ppo(space), recordings, **QUICK)


def test_bad_files_are_named(tmp_path):
    for path in ("lab.mp4", "./lab", tmp_path / "lab"):
        with pytest.raises(FileNotFoundError, match=r"no file or folder .*lab"):
            robustify(Net(), path, **QUICK)
    for name in ("cut.npy", "cut.npz", "cut.mp4", "cut.png", "cut.pkl"):
        (tmp_path / name).write_bytes(b"PK\x03\x04 and no more")
        with pytest.raises(OSError, match=f"Cannot read .*{name}"):
            robustify(Net(), tmp_path / name, **QUICK)
    with pytest.raises(ValueError, match="Record its observations as arrays"):
        robustify(ppo(CAMERA_AND_STATE), write_video(tmp_path / "lab.mp4", colored(3)), **QUICK)


def test_a_stopped_run_goes_on_only_from_the_same_recordings(tmp_path):
    def press_ctrl_c(model):
        raise KeyboardInterrupt

    model, options = ppo(IMAGE), QUICK | {"save_path": tmp_path / "robust"}
    with pytest.raises(KeyboardInterrupt):
        robustify(model, FRAMES, callback=Probe(press_ctrl_c), **options)
    with pytest.raises(ValueError, match="another set of recordings"):
        robustify(model, frames(seed=1), **options)
    robustify(model, list(FRAMES), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["robust.zip"]


def test_a_student_must_observe_what_its_teacher_does():
    assert isinstance(robustify(ppo(IMAGE), FRAMES, student=ppo(IMAGE).policy, **QUICK), ActorCriticPolicy)
    with pytest.raises(ValueError, match=r"The teacher observes .*\(3, 36, 40\)"):
        robustify(ppo(LAST), FRAMES, student=ppo(IMAGE), **QUICK)
    with pytest.raises(ValueError, match="another VecNormalize"):
        robustify(ppo(normalized(noise_envs(1))), FRAMES, student=ppo(IMAGE), **QUICK)


def test_a_mask_must_be_a_recorded_key():
    with pytest.raises(ValueError, match="recordings have no `info`"):
        robustify(Net(), FRAMES, augmentation={"background": {"mask": "labels", "background_ids": [0]}}, **QUICK)


@pytest.mark.parametrize("front_end", [True, False])
def test_a_loaded_model_keeps_the_statistics_that_it_was_given(front_end, tmp_path):
    venv = VecNormalize(noise_envs(observation_space=CAMERA_AND_STATE), norm_obs_keys=["state"])
    ppo(venv, RecurrentPPO).learn(16).save(tmp_path / "model")
    venv.save(tmp_path / "statistics.pkl")
    model, recordings = RecurrentPPO.load(tmp_path / "model"), {"camera": frames(40, LAST.shape), "state": np.ones((40, 2))}
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        robustify(model, recordings, **QUICK)
    options = dict(vec_normalize=tmp_path / "statistics.pkl", save_path=tmp_path / "robust", front_end=front_end)
    robustify(model, recordings, **options, **QUICK)
    observations, _, _ = read_all(recordings, RecurrentPPO.load(tmp_path / "robust"))
    assert_same(observations["state"], venv.normalize_obs(recordings)["state"], atol=1e-5)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_frames_are_jumbled_unless_they_come_from_an_env(is_recorded, monkeypatch):
    spy = Mock(wraps=jumbled)
    monkeypatch.setattr("sb3_visgen.robust.updates.jumbled", spy)
    robustify(ppo(IMAGE), FRAMES if is_recorded else NoiseEnv(IMAGE), **QUICK | ({} if is_recorded else {"n_states": 32}))
    assert spy.called == is_recorded
