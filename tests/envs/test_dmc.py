import os
import pickle
import re

import av
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from matplotlib.colors import rgb_to_hsv
from PIL import Image
from scipy.spatial.transform import Rotation

from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.envs.mujoco import dmc, dmc_looks
from sb3_visgen.envs.mujoco.camera import load_dm_control
from sb3_visgen.envs.mujoco.dmc_looks import draw_turn
from sb3_visgen.envs.requirements import DMC
from tests.support.env_checks import rollout
from tests.support.models import run_python

pytestmark = pytest.mark.slow
WALKER = "VisGen/DMC-walker-walk-v0"
COLORS = dict(self_rgb=[0.2, 0.9, 0.4], grid_rgb1=[0.5, 0.1, 0.1], grid_rgb2=[0.6, 0.2, 0.2], skybox_rgb=[0.9, 0.3, 0.5])


@pytest.fixture(autouse=True)
def _dm_control(require):
    require(WALKER)
    load_dm_control(DMC)


def make(env_id=WALKER, **kwargs):
    return gym.make(env_id, **dict(image_size=48, fast_render=True) | kwargs)


def write_video(path, greys):
    path.parent.mkdir(exist_ok=True, parents=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=32, height=32)
        for grey in greys:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), grey, np.uint8), format="rgb24")))
        container.mux(stream.encode())


@pytest.fixture
def official(tmp_path):
    """A folder laid out like the benchmark's."""
    entry = {key: np.array(value) for key, value in COLORS.items()}
    th.save([entry], tmp_path / "color_hard.pt", _use_new_zipfile_serialization=False)
    for index in (0, 1, 2, 10):
        write_video(tmp_path / "video_hard" / f"video{index}.mp4", [20 * index, 20 * index + 20, 20 * index + 40])
    return tmp_path


def test_every_suite_task_has_an_id():
    from dm_control import suite

    assert {(domain, task) for domain, tasks in dmc.TASKS.items() for task in tasks} == set(suite.ALL_TASKS)


def test_it_is_the_suite_s_task():
    from dm_control import suite

    with make(image_size=84, fast_render=False) as env:
        first, _ = env.reset(seed=0)
        reference = suite.load("walker", "walk")
        reference.reset()
        with reference.physics.reset_context():
            reference.physics.set_state(env.unwrapped._env.physics.get_state())
        action = np.linspace(-1, 1, 6)
        observation, reward, *_ = env.step(action)
        assert reward == pytest.approx(sum(reference.step(action).reward for _ in range(4)), rel=1e-4)
        assert np.abs(observation[6:].transpose(1, 2, 0) - reference.physics.render(84, 84, 0).astype(float)).mean() < 0.1
        assert np.array_equal(first[:3], first[6:]) and np.array_equal(observation[:6], first[3:])


@pytest.mark.parametrize(
    ("name", "kwargs", "steps"), [("cartpole-swingup", {}, 125), ("lqr-lqr_2_1", {"action_repeat": 300}, 4)]
)
def test_episodes_are_truncated_after_1000_frames(name, kwargs, steps):
    with make(f"VisGen/DMC-{name}-v0", from_pixels=False, **kwargs) as env:
        env.reset(seed=0)
        endings = [env.step(env.action_space.sample())[2:4] for _ in range(steps)]
    assert endings == [(False, False)] * (steps - 1) + [(False, True)]


def test_painting_equals_editing_the_model_and_reloads_nothing(official):
    from dm_control import mujoco
    from dm_control.suite import walker

    xml, assets = walker.get_model_and_assets()
    text = {key: " ".join(map(str, value)) for key, value in COLORS.items()}
    edits = {
        'name="self" rgba=".7 .5 .3': f'name="self" rgba="{text["self_rgb"]}',
        'rgb1=".1 .2 .3" rgb2=".2 .3 .4"': f'rgb1="{text["grid_rgb1"]}" rgb2="{text["grid_rgb2"]}"',
        'rgb1=".4 .6 .8"': f'rgb1="{text["skybox_rgb"]}"',
    }
    for old, new in edits.items():
        assets = {name: content.replace(old.encode(), new.encode()) for name, content in assets.items()}
    edited = mujoco.Physics.from_xml_string(xml, assets)

    with make(split="color_hard", data_dir=official, image_size=84, fast_render=False) as env:
        physics = env.unwrapped._env.physics
        model = physics.model.ptr
        env.reset(seed=0)
        observation, _ = env.reset()
        assert env.unwrapped._env.physics.model.ptr is model and "DMC-GB" in env.unwrapped.data_source
        with edited.reset_context():
            edited.set_state(physics.get_state())
        assert np.abs(model.tex_data - edited.model.tex_data.astype(int)).max() <= 2
    assert np.abs(observation[:3].transpose(1, 2, 0) - edited.render(84, 84, 0).astype(float)).mean() < 1


def test_generated_colours_are_fixed_and_have_the_benchmark_s_spread():
    colors = np.array(dmc_looks.generate_colors("color_easy"))
    assert np.array_equal(colors, dmc_looks.generate_colors("color_easy")) and colors.shape == (100, 4, 3)
    np.testing.assert_allclose(colors[:, 0].mean(0), (0.7, 0.5, 0.3), atol=0.03)
    np.testing.assert_allclose(colors[:, 0].std(0), 0.1, atol=0.025)
    np.testing.assert_allclose(colors[:, 2], colors[:, 1] + 0.1)


def test_colour_key():
    frame = np.random.default_rng(0).integers(1, 256, size=(100, 100, 3), dtype=np.uint8)
    hue, saturation, value = rgb_to_hsv(frame / 255).transpose(2, 0, 1)
    expected = (100 <= 360 * hue) & (360 * hue <= 185) & (255 * saturation >= 80) & (255 * value >= 70)  # noqa: SIM300
    assert ((dmc_looks.replace_green(frame, np.zeros_like(frame))[..., 0] == 0) == expected).mean() > 0.99


def test_clips_play_in_order_and_loop(official):
    def corner(step):
        return round(step[0][-1, -1, 0] / 20) * 20

    with make(split="video_hard", data_dir=official) as env:
        assert [corner(env.reset()) for _ in range(5)] == [20, 40, 200, 0, 20]
        assert [corner(env.step(np.zeros(6))) for _ in range(4)] == [40, 60, 20, 40]
        assert env.unwrapped.data_source == "DMC-GB data (4 clips)"


def test_video_easy_keeps_the_floor(tmp_path):
    Image.new("RGB", (50, 30), (255, 0, 255)).save(tmp_path / "magenta.png")
    with make(split="video_easy", backgrounds=tmp_path) as env:
        replaced = (env.reset(seed=0)[0][:3].T == (255, 0, 255)).all(-1).T
        assert replaced[0].all() and not replaced[-1].any() and "folder" in env.unwrapped.data_source


def test_photos_as_users_have_them(tmp_path):
    (tmp_path / "Ferien ä").mkdir()
    Image.new("L", (300, 20), 100).save(tmp_path / "Ferien ä" / "IMG 1.JPG")
    Image.new("CMYK", (8, 8), (0, 0, 0, 155)).save(tmp_path / "print.jpeg")
    Image.new("RGBA", (40, 900), (100, 100, 100, 255)).save(tmp_path / "shot.png")
    Image.new("I;16", (40, 40), 100 * 257).save(tmp_path / "deep.png")
    for junk in ("._IMG 1.JPG", "Thumbs.db", "notes.txt"):
        (tmp_path / junk).write_text("not a photo")
    backgrounds = Backgrounds(tmp_path)
    assert len(backgrounds) == 4
    for index in range(4):
        np.testing.assert_allclose(next(backgrounds.play(index, 20, 30, np.random.default_rng(0))), 100, atol=2)


def test_default_backgrounds_move():
    clip = Backgrounds(None).play(0, 32, 32, np.random.default_rng(0))
    assert not np.array_equal(next(clip), next(clip))


@pytest.mark.parametrize(
    ("split", "argument", "folder", "named"),
    [
        ("train", "data_dir", "absent", "absent"),
        ("color_easy", "data_dir", "", "color_easy.pt"),
        ("video_easy", "data_dir", "", "video_easy"),
        ("video_hard", "backgrounds", "empty", "empty"),
        ("video_hard", "data_dir", "", "video_hard/video7.mp4"),
        ("video_hard", "backgrounds", "photos", "photos/bad.jpg"),
    ],
)
def test_bad_data_is_an_error_that_names_the_file(official, split, argument, folder, named):
    for name in ("empty", "photos"):
        (official / name).mkdir()
    for name in ("video_hard/video7.mp4", "photos/bad.jpg"):
        (official / name).write_text("broken")
    with pytest.raises(OSError, match=re.escape(str(official / named))):
        make(split=split, **{argument: official / folder})


def test_a_colour_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "color_hard.pt"
    for write in (lambda: th.save([Payload()], path), lambda: path.write_bytes(pickle.dumps(Payload(), protocol=2))):
        write()
        with pytest.raises(ValueError, match=r"color_hard\.pt"):
            dmc_looks.read_colors(path)
    assert not (tmp_path / "ran").exists()


def test_camera_poses_have_the_published_ranges():
    def angles(domain, split):
        turns = [draw_turn(domain, split, np.random.default_rng(seed)) for seed in range(600)]
        return Rotation.from_matrix(turns).as_euler("YXZ", degrees=True).round(6)

    assert np.abs(angles("walker", "rotate_easy")).max(0).tolist() == [0, 0, 90]
    assert 95 <= len(np.unique(angles("walker", "rotate_easy"), axis=0)) <= 100
    pan, tilt, roll = angles("ball_in_cup", "shift_hard").T
    assert ((np.abs(pan) == 6) | (tilt == -6) | (tilt == 12)).all() and (tilt.min(), tilt.max()) == (-6, 12) and not roll.any()
    assert np.abs(angles("cartpole", "rotate_shift_easy")).max(0) == pytest.approx([8 / 1.5, 10 / 1.5, 90])


def test_the_camera_really_turns_and_keeps_its_pose_for_an_episode(monkeypatch):
    monkeypatch.setattr(dmc_looks, "draw_turn", lambda *_: Rotation.from_euler("z", 90, degrees=True).as_matrix())
    with make(split="rotate_easy") as env:
        turned = rollout(env)[0]
    monkeypatch.undo()
    with make() as env:
        upright = rollout(env)[0]
    errors = [np.abs(np.rot90(upright, turns, (2, 3)).astype(float) - turned).mean() for turns in (0, -1)]
    assert errors[1] < 0.2 * errors[0]


def test_dm_controls_own_deprecations_stay_out_of_the_output(require):
    require("VisGen/DMC-cartpole-swingup-v0")
    script = """
import warnings, gymnasium, sb3_visgen
gymnasium.make("VisGen/DMC-cartpole-swingup-v0", from_pixels=False)
with warnings.catch_warnings(record=True) as shown:
    for module in ("dm_control.mujoco.index", "__main__"):
        warnings.warn_explicit(module, DeprecationWarning, "file.py", 1, module)
print(*(warning.message for warning in shown))
"""
    assert run_python("-c", script).strip() == "__main__"
