"""What `describe_observation` tells of a model and of an env."""

import io
import re
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_visgen import describe_observation, evaluate_generalization
from sb3_visgen.adapters.specs import env_spec
from sb3_visgen.adapters.statistics import keep_statistics
from tests.support.models import NoiseEnv

GREY = spaces.Box(0, 255, (36, 40, 1), np.uint8)
ROBOT = spaces.Dict(front=GREY, joints=spaces.Box(-2, 2, (5,)), scan=spaces.Box(0, 30, (36, 36, 1)))


def rows(spec):
    return [re.split("  +", line) for line in str(spec).splitlines()]


def prepared(space, **kwargs):
    return VecNormalize(VecTransposeImage(VecFrameStack(DummyVecEnv([partial(NoiseEnv, space)]), 3)), **kwargs)


def test_a_spec_prints_a_row_for_each_entry():
    assert rows(describe_observation(NoiseEnv(ROBOT))) == [
        ["entry", "kind", "shape", "axes", "frames", "range", "standardised"],
        ["front", "color", "(36, 40, 1)", "HWC", "1 grey", "0 to 255", "no"],
        ["joints", "vector", "(5,)", "-", "-", "-2 to 2", "no"],
        ["scan", "depth", "(36, 36, 1)", "HWC", "1 1-channel", "0 to 30", "no"],
    ]


def test_what_is_not_known_is_marked():
    env = NoiseEnv(spaces.Box(-np.inf, np.inf, (6, 20, 20)))
    assert rows(describe_observation(env))[1][4:6] == ["2 RGB (guessed)", "unknown"]
    assert rows(describe_observation(env, frame_channels=1, value_range=(-1, 1)))[1][4:6] == ["6 grey", "-1 to 1"]


def test_a_model_and_its_vec_env_agree_in_the_units_before_vec_normalize():
    venv = prepared(ROBOT, norm_obs_keys=["front"], clip_obs=5)
    model = PPO("MultiInputPolicy", venv, n_steps=64)
    assert rows(describe_observation(model)) == rows(describe_observation(venv))
    front, joints, _ = rows(describe_observation(model))[1:]
    assert front == ["front", "color", "(3, 36, 40)", "CHW", "3 grey", "0 to 255", "yes, clipped at 5"]
    assert joints[-1] == "no"

    keep_statistics(model, venv)
    model.save(file := io.BytesIO())
    assert list(describe_observation(PPO.load(file)).standardized) == ["front"]


def test_an_env_s_frames_are_those_beneath_its_wrappers():
    image = env_spec(prepared(GREY), {"channels_first": True}).images["observation"]
    assert (image.space, image.channels_first, image.n_frames) == (GREY, False, 1)


@pytest.mark.parametrize("norm_obs", [False, True])
def test_a_model_that_carries_its_own_options_plays_the_bare_env(norm_obs):
    model = PPO("MlpPolicy", prepared(GREY, norm_obs=norm_obs), n_steps=64)
    model.observation_layout = describe_observation(model).options()
    result = evaluate_generalization(model, NoiseEnv(GREY, length=2), 1)
    assert result._clips["color_1"].frames[0].shape == (36, 40, 3)


def test_a_tie_between_axes_is_read_as_sb3_s_networks_read_it():
    env = NoiseEnv(spaces.Box(0, 255, (18, 18, 18), np.uint8))
    assert describe_observation(PPO("MlpPolicy", env, n_steps=64)).images["observation"].channels_first
    with pytest.raises(ValueError, match="Set `channels_first`"):
        describe_observation(env)


def test_other_things_are_refused():
    with pytest.raises(ValueError, match="Expected a model"):
        describe_observation("VisGen/Collect-v0")
