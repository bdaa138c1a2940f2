import copy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_visgen import DrQ
from sb3_visgen.augmentations.compose import AUGMENTATIONS

IMAGE = spaces.Box(0, 255, (3, 36, 36), np.uint8)
# Every augmentation that has a name, with options for images of 20x20
BUILT_IN = {name: {} for name in AUGMENTATIONS} | {
    "crop": {"size": 16},
    "blur": {"strength": 8},
    "background": {"min_share": 0.0},
}
BUILT_IN |= {name: {"augmentations": ["recolor", "cutout"]} for name in ("compose", "one_of")}


class NoiseEnv(gym.Env):
    """Random observations and rewards from any space."""

    def __init__(self, observation_space=IMAGE, action_space=None, length=5):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space or spaces.Discrete(3)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), self.np_random.normal(), False, self.steps >= self.length, {}

    def action_masks(self):
        return np.ones(self.action_space.n, dtype=bool)


class SideEnv(gym.Env):
    """One step: say on which side the stripes are. A blind policy scores 0 and a seeing one 1."""

    observation_space = IMAGE

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)
        self.continuous = continuous

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.image = np.zeros(IMAGE.shape, np.uint8)
        self.image[:, np.arange(36) % 8 < 4, 18 * self.side : 18 * self.side + 18] = 255
        return self.image, {}

    def step(self, action):
        answer = float(np.clip(action[0], -1, 1)) if self.continuous else 2 * int(action) - 1
        return self.image, answer * (2 * self.side - 1), True, False, {}

    def action_masks(self):
        return np.ones(2, dtype=bool)


def noise_envs(n_envs=2, **kwargs):
    return make_vec_env(NoiseEnv, n_envs, seed=0, env_kwargs=kwargs)


def extractor_kwargs(extractor_class, **kwargs):
    return dict(features_extractor_class=extractor_class, features_extractor_kwargs=kwargs)


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(th.equal(first[key], second[key]) for key in first)


class Probe(BaseCallback):
    """Calls a function of the model at every step, or at the end of each rollout."""

    def __init__(self, on_step=None, on_rollout_end=None):
        super().__init__()
        self.step, self.rollout_end = on_step, on_rollout_end

    def _on_step(self):
        if self.step:
            self.step(self.model)
        return True

    def _on_rollout_end(self):
        if self.rollout_end:
            self.rollout_end(self.model)


def run_python(*args, **kwargs):
    """Run a fresh interpreter and return what it printed."""
    result = subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, timeout=600, **kwargs)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


FRAMES = spaces.Box(0, 255, (3, 44, 44), np.uint8)
ACTIONS = spaces.Box(-2, 4, (2,))


def pixel_model(algo, space=FRAMES, policy_kwargs=None, **kwargs):
    kwargs = dict(buffer_size=64, learning_starts=12, batch_size=4, train_freq=1, seed=0) | kwargs
    if algo is DrQ:
        kwargs.setdefault("initial_updates", 0)
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy"
    env = noise_envs(observation_space=space, action_space=ACTIONS)
    return algo(policy, env, policy_kwargs={"net_arch": [16], **(policy_kwargs or {})}, **kwargs)
