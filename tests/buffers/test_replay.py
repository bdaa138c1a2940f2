import pickle
import tracemalloc
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from sb3_visgen import FrameStackReplayBuffer
from sb3_visgen.buffers import gpu_frames
from tests.support.models import NoiseEnv, noise_envs, same_weights

needs_cuda = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a CUDA device and --cuda")
RGB = spaces.Box(0, 255, (16, 18, 3), np.uint8)
ACTIONS = spaces.Box(-1, 1, (2,))


class RaggedEnv(NoiseEnv):
    """Episodes of one step or many, which end or time out."""

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, self.np_random.random() < 0.15, self.np_random.random() < 0.1, {}


def ragged(n_envs, seed, space=RGB, **kwargs):
    return make_vec_env(RaggedEnv, n_envs, seed, env_kwargs=dict(observation_space=space, action_space=ACTIONS), **kwargs)


def gymnasium_stack(padding):
    return dict(wrapper_class=gym.wrappers.FrameStackObservation, wrapper_kwargs=dict(stack_size=3, padding_type=padding))


ENVS = {
    "sb3": lambda *args: VecTransposeImage(VecFrameStack(ragged(*args), 3)),
    "sb3, channels last": lambda *args: VecFrameStack(ragged(*args), 4),
    "sb3, grey": lambda *args: VecFrameStack(ragged(*args, spaces.Box(0, 255, (1, 16, 16), np.uint8)), 4),
    "gymnasium": lambda *args: ragged(*args, **gymnasium_stack("reset")),
    "gymnasium, zeros": lambda *args: ragged(*args, **gymnasium_stack("zero")),
    "no stack": lambda *args: ragged(*args, spaces.Box(0, 1, (9, 16, 16))),
    "vector": lambda *args: VecNormalize(ragged(*args, spaces.Box(-1, 1, (5,)))),
    "dict": lambda *args: ragged(*args, spaces.Dict(camera=RGB, joints=ACTIONS, gear=spaces.Discrete(3))),
}


def transitions(venv, n):
    obs = venv.reset()
    for step in range(n):
        actions = np.full((venv.num_envs, 2), step / n, np.float32)
        new_obs, rewards, dones, infos = venv.step(actions)
        next_obs = pickle.loads(pickle.dumps(new_obs))
        for env in np.flatnonzero(dones):
            last = infos[env]["terminal_observation"]
            for batch, value in [(next_obs[key], last[key]) for key in last] if isinstance(last, dict) else [(next_obs, last)]:
                batch[env] = value
        yield obs, next_obs, actions, rewards, dones, infos
        obs = venv.reset() if step == n // 2 else new_obs  # As a second call of learn() does


def assert_same_samples(ours, stock, env=None):
    samples = []
    for buffer in (ours, stock):
        np.random.seed(0)
        samples.append(buffer.sample(64, env))
    assert type(samples[0]) is type(samples[1])
    th.testing.assert_close(*samples, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:Observations of shape")
@pytest.mark.parametrize("kind", ENVS)
@pytest.mark.parametrize("seed", range(6))
def test_it_samples_what_the_stock_buffers_do(kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    n_envs, size = int(rng.integers(1, 4)), int(rng.integers(1, 60))
    venv = ENVS[kind](n_envs, seed)
    returns = dict(n_steps=int(rng.integers(2, 5)), gamma=0.9) if seed % 2 and kind != "dict" else {}
    stock_class = DictReplayBuffer if kind == "dict" else NStepReplayBuffer if returns else ReplayBuffer
    arguments = (size, venv.observation_space, ACTIONS, "cpu", n_envs)
    stock = stock_class(*arguments, **returns)
    storage = [{"storage_dir": tmp_path / "new"}, {"compress": True}, {}][seed % 3]
    ours = FrameStackReplayBuffer(*arguments, **returns, **storage)
    for step, transition in enumerate(transitions(venv, 120)):
        ours.add(*transition)
        stock.add(*transition)
        if step % 50 == 20:
            ours = pickle.loads(pickle.dumps(ours))
        if step == 100:
            ours.reset(), stock.reset()
        elif step % 7 == 0:
            assert_same_samples(ours, stock, venv if kind == "vector" else None)


@pytest.mark.filterwarnings("ignore:Observations of shape")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("room", [10**9, 10**5])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("kind", ["sb3", "sb3, channels last", "gymnasium", "no stack"])
def test_frames_on_the_device_are_those_of_the_host(kind, compress, room, device, monkeypatch):
    monkeypatch.setattr(gpu_frames, "free_bytes", lambda device: room)
    venv = ENVS[kind](2, 0)
    ours = FrameStackReplayBuffer(60, venv.observation_space, ACTIONS, device, 2, compress=compress)
    stock = ReplayBuffer(60, venv.observation_space, ACTIONS, device, 2)
    for step, transition in enumerate(transitions(venv, 120)):
        ours.add(*transition)
        stock.add(*transition)
        if step == 80:
            pickled = pickle.dumps(ours)
            assert b"GpuFrames" not in pickled
            ours = pickle.loads(pickled)
        store, slots = ours._stores["observation"], ours.next_observations[: ours.size(), 0]
        # The CPU stands in for a GPU, where the buffer does this by itself.
        store._on_gpu = store._on_gpu or gpu_frames.GpuFrames(store._frames, th.device(device))
        assert np.array_equal(store._stack(store._on_gpu[slots]).cpu(), stock.next_observations[: stock.size(), 0])
    assert_same_samples(ours, stock)
    assert (store._on_gpu._copy is None) == (room == 10**5)


def test_an_84_pixel_step_takes_under_23_kb():
    venv = VecTransposeImage(
        VecFrameStack(noise_envs(1, observation_space=spaces.Box(0, 255, (84, 84, 3), np.uint8), length=125), 3)
    )
    buffer = FrameStackReplayBuffer(500, venv.observation_space, ACTIONS)
    for transition in transitions(venv, 1200):
        buffer.add(*transition)
    assert buffer._stores["observation"]._frames.array.nbytes / 500 < 22_500
    assert len(pickle.dumps(buffer)) / 500 < 23_000


def test_compression_keeps_every_bit_of_depth():
    space = spaces.Box(-np.inf, np.inf, (16, 16))
    frames = np.random.default_rng(0).integers(2**32, size=(2, 1, 16, 16), dtype=np.uint32)  # With NaNs
    buffer = FrameStackReplayBuffer(4, space, ACTIONS, "cpu", compress=True)
    buffer.add(*frames.view(np.float32), np.zeros(2), np.zeros(1), np.zeros(1), [{}])
    assert np.array_equal(buffer.sample(1).next_observations.numpy().view(np.uint32), frames[1])


@pytest.mark.slow
def test_a_compressed_step_of_cartpole_takes_under_2_kb(require):
    require(env_id := "VisGen/DMC-cartpole-swingup-v0")
    venv = make_vec_env(env_id, seed=0)
    buffer, obs = FrameStackReplayBuffer(100, venv.observation_space, venv.action_space, compress=True), venv.reset()
    for _ in range(100):
        next_obs, *rest = venv.step(action := np.ones((1, 1), np.float32))
        buffer.add(obs, obs := next_obs, action, *rest)
    buffer.observation_space = None  # Its bounds are as large as twelve frames.
    assert len(pickle.dumps(buffer)) / 100 < 2000


def test_compressed_frames_that_will_not_fit_are_refused_early(monkeypatch):
    venv = noise_envs(1, observation_space=RGB)
    buffer = FrameStackReplayBuffer(100_000, RGB, ACTIONS, compress=True)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=50e6))
    with pytest.raises(MemoryError, match=r"needs 0\.1 GB"):
        for transition in transitions(venv, 1000):
            buffer.add(*transition)


def test_a_buffer_on_disk_is_filled_saved_and_loaded_in_little_memory(tmp_path):
    space = spaces.Box(0, 255, (3, 256, 256), np.uint8)
    frames = np.random.default_rng(0).integers(256, size=(8, 1, *space.shape), dtype=np.uint8)
    tracemalloc.start()
    buffer = FrameStackReplayBuffer(1000, space, ACTIONS, storage_dir=tmp_path)  # 200 MB
    for step in range(1000):
        buffer.add(frames[step % 8], frames[(step + 1) % 8], np.zeros(2), np.zeros(1), np.zeros(1), [{}])
    with open(tmp_path / "buffer.pkl", "w+b") as file:
        pickle.dump(buffer, file, pickle.HIGHEST_PROTOCOL)
        file.seek(0)
        loaded = pickle.load(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert_same_samples(loaded, buffer)


def test_what_is_no_stack_warns():
    venv = ENVS["no stack"](1, 0)
    with pytest.warns(UserWarning, match="n_stack"):
        FrameStackReplayBuffer(10, venv.observation_space, ACTIONS).add(*next(transitions(venv, 1)))


@pytest.mark.parametrize("algo", [SAC, TD3, DQN])
def test_stock_algorithms_train_identically_and_keep_their_replay(algo, tmp_path):
    def train(buffer_class):
        venv = VecFrameStack(noise_envs(action_space=None if algo is DQN else ACTIONS), 2)
        kwargs = dict(buffer_size=20, learning_starts=8, batch_size=4, gamma=0.5, seed=0, replay_buffer_class=buffer_class)
        return algo("CnnPolicy", venv, **kwargs).learn(40)

    ours, stock = train(FrameStackReplayBuffer), train(None)
    assert same_weights(ours.policy, stock.policy)
    ours.save(tmp_path / "model")
    ours.save_replay_buffer(tmp_path / "replay")
    loaded = algo.load(tmp_path / "model", ours.env)
    loaded.load_replay_buffer(tmp_path / "replay")
    assert_same_samples(loaded.replay_buffer, stock.replay_buffer)


@pytest.mark.parametrize(
    ("kwargs", "error", "message"),
    [
        ({"n_steps": 3}, ValueError, "gamma"),
        ({"compress": True, "storage_dir": "replay"}, ValueError, "either `compress` or `storage_dir`"),
        ({"n_stack": 2}, ValueError, "n_stack=2"),
        ({"buffer_size": 10**12}, MemoryError, r"needs \d+\.\d GB.*storage_dir"),
    ],
)
def test_refusals(kwargs, error, message):
    with pytest.raises(error, match=message):
        FrameStackReplayBuffer(**dict(buffer_size=10, observation_space=RGB, action_space=ACTIONS) | kwargs)
