"""
One scene in many layouts, types and ranges, drawn from seeds.

Through the shifts and through evaluation, each gives what the plainest layout does, or is refused with its cause.
"""

import io
import re
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_visgen import evaluate_generalization
from sb3_visgen.envs import VisualShift
from sb3_visgen.envs.effects import CAMERA_SHIFTS, SHIFTS
from sb3_visgen.evaluation.analysis import FGSMPredictor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The type, black, white, and the declared bounds
UNITS = [
    (np.uint8, 0, 255, (0, 255)),
    (np.uint8, 0, 255, (0, 255)),
    (np.float32, 0, 1, (0, 1)),
    (np.float64, -1, 1, (-1, 1)),
    (np.float32, 0, 255, (0, 255)),
    (np.int64, 0, 255, (0, 255)),
    (np.float32, 0, 1, (-np.inf, np.inf)),
    (np.float32, 0, 255, (0, 1)),
]
DEPTHS = [None, (np.float32, np.inf), (np.uint16, 65535), (np.float64, 5000.0)]


class Scene(gym.Env):
    """Random pictures and depth, as the seed's layout holds them. It pays the action."""

    action_space = spaces.Box(-1e9, 1e9, (1,))

    def __init__(self, case, plain=False):
        rng = np.random.default_rng(case)
        self.size, self.colors, self.first = tuple(rng.integers(16, 22, 2)), rng.choice([1, 3, 3]), bool(rng.integers(2))
        self.flat = self.colors == 1 and bool(rng.integers(2))
        self.dtype, self.black, self.white, bounds = UNITS[case % len(UNITS)]
        self.depth = DEPTHS[rng.integers(len(DEPTHS))]
        self.fused = self.depth and self.colors == 3 and self.dtype == np.float32 and bool(rng.integers(2))
        self.needs_range = (self.black, self.white) != bounds
        if plain:
            self.first, self.flat, self.fused, self.dtype, self.black, self.white = False, False, False, np.float64, 0, 1
            bounds = (0, 1)
        low = self._arrange(np.full((*self.size, self.colors), bounds[0]), np.zeros(self.size))
        high = self._arrange(
            np.full((*self.size, self.colors), bounds[1]), np.full(self.size, self.depth[1] if self.depth else 0)
        )
        boxes = {key: spaces.Box(low[key], high[key], dtype=low[key].dtype) for key in low}
        self.observation_space = spaces.Dict(boxes) if len(boxes) > 1 else boxes["camera"]

    def _arrange(self, colors, depth):
        image = (np.dstack([colors, depth]) if self.fused else colors).astype(self.dtype)
        image = image[..., 0] if self.flat else image.transpose(2, 0, 1) if self.first else image
        return {"camera": image} | ({"depth": depth.astype(self.depth[0])} if self.depth and not self.fused else {})

    def parts(self, observation):
        """The colours in [0, 1] as (height, width, colours), and the depth."""
        entries = observation if isinstance(observation, dict) else {"camera": observation}
        image = entries["camera"].astype(float)
        image = image[..., None] if self.flat else image.transpose(1, 2, 0) if self.first else image
        depth = image[..., 3] if self.fused else entries.get("depth", 0)
        return (image[..., : self.colors] - self.black) / (self.white - self.black), depth

    def layout(self):
        return {"frame_channels": 4} if self.fused else {}

    def _observe(self):
        colors = self.np_random.integers(256, size=(*self.size, self.colors)) * (self.white - self.black) / 255 + self.black
        entries = self._arrange(colors, self.np_random.integers(5000, size=self.size))
        return entries if len(entries) > 1 else entries["camera"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        return self._observe(), float(action[0]), False, self.steps == 3, {}


class Flatten(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, spaces.flatdim(space))

    def forward(self, observations):
        return th.cat([x.flatten(1) for x in (observations.values() if isinstance(observations, dict) else [observations])], 1)


def linear_agent(env):
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    return PPO(
        policy, env, n_steps=2, batch_size=2, seed=0, policy_kwargs={"net_arch": [], "features_extractor_class": Flatten}
    )


def second_observation(env):
    if isinstance(env, gym.Env):
        env.reset(seed=1)
        return env.step(np.zeros(1))[0]
    env.seed(1)
    env.reset()
    batch = env.step(np.zeros((1, 1)))[0]
    return {key: value[0] for key, value in batch.items()} if isinstance(batch, dict) else batch[0]


def described(scene, make):
    """The options that the scene needs. One whose bounds do not tell its range must be refused without that."""
    if not scene.needs_range:
        return scene.layout()
    with pytest.raises(ValueError, match="`value_range`"):
        make(**scene.layout())
    return scene.layout() | {"value_range": (scene.black, scene.white)}


@pytest.mark.parametrize("case", range(64))
def test_shifts(case):
    scene, plain = Scene(case), Scene(case, plain=True)
    layout = described(scene, lambda **layout: VisualShift(scene, "color", **layout).reset())
    clean_colors, clean_depth = scene.parts(second_observation(scene))
    for shift in dict.fromkeys(SHIFTS + CAMERA_SHIFTS):
        source = DummyVecEnv([lambda: scene]) if case // 8 % 2 else scene
        observation = second_observation(VisualShift(source, shift, 1, **layout))
        colors, depth = scene.parts(observation)
        expected_colors, expected_depth = plain.parts(second_observation(VisualShift(plain, shift, 1)))
        np.testing.assert_allclose(colors, expected_colors, atol=0.51 / 255)
        assert np.array_equal(depth, expected_depth) and not np.allclose(colors, clean_colors)
        assert np.array_equal(depth, clean_depth) == (shift not in CAMERA_SHIFTS or not scene.depth)
        assert scene.needs_range or scene.observation_space.contains(observation)


@pytest.mark.slow
@pytest.mark.parametrize("case", range(32))
def test_evaluation(case):
    """A loaded model, in a bare env, scores what SB3 measures in the whole pipeline of its training."""
    scene, rng = Scene(case), np.random.default_rng([case, 1])
    n_stack, normalised = rng.choice([1, 1, 2, 3]), rng.random() < 0.25

    def pipeline(make):
        venv = DummyVecEnv([make])
        return VecFrameStack(venv, n_stack) if n_stack > 1 else venv

    statistics = VecNormalize(pipeline(partial(Scene, case)), norm_reward=False, training=False) if normalised else None
    linear_agent(statistics or pipeline(partial(Scene, case))).save(file := io.BytesIO())
    model = PPO.load(file)

    def evaluate(**layout):
        return evaluate_generalization(model, partial(Scene, case), 1, seed=0, vec_normalize=statistics, **layout)

    layout = described(scene, evaluate)
    result = evaluate(**layout)
    for name, make in [("train", partial(Scene, case)), ("color_1", partial(VisualShift, Scene(case), "color", 1, **layout))]:
        venv = VecNormalize(pipeline(make), norm_reward=False, training=False) if normalised else pipeline(make)
        venv.seed(0)
        assert result[name].mean == pytest.approx(evaluate_policy(model, venv, 1)[0], rel=1e-4, abs=1e-5)
    assert len(re.findall("data:image/png", result._repr_html_())) == 22


@pytest.mark.parametrize("case", range(24))
def test_fgsm_moves_colours_by_a_share_of_their_range_and_nothing_else(case):
    scene = Scene(case)
    model = linear_agent(scene)
    clean = second_observation(scene)
    attacked = FGSMPredictor(model, 0.02, value_range=(scene.black, scene.white), **scene.layout()).perturb(clean)
    attacked = {key: value[0] for key, value in attacked.items()} if isinstance(attacked, dict) else attacked[0]
    before = scene.parts(clean)
    scene.first = scene.first or (scene.dtype == np.uint8 and not scene.flat)  # SB3 has transposed bytes.
    after = scene.parts(attacked)
    assert np.abs(after[0] - before[0]).max() == pytest.approx(0.02, abs=1e-4) and np.array_equal(after[1], before[1])
