import gymnasium as gym
import numpy as np
import pytest

from sb3_visgen.envs import splits
from sb3_visgen.envs.colors import jitter

ID = "VisGen/Collect-v0"


def play(env, policy, seed):
    frames, total, done = [env.reset(seed=seed)[0]], 0.0, False
    while not done:
        frame, reward, terminated, truncated, info = env.step(policy(env.unwrapped))
        frames.append(frame)
        total, done = total + reward, terminated or truncated
    assert info["is_success"] == (total == 1)
    return total, frames


def toward_goal(env):
    offset = env.offsets[0]
    axis = abs(offset).argmax()
    return offset / abs(offset).max() if env.continuous else 2 * axis + int(offset[axis] > 0)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_seeing_policy_wins(continuous):
    env = gym.make(ID, continuous=continuous)
    assert np.mean([play(env, toward_goal, seed)[0] for seed in range(200)]) > 0.9


@pytest.mark.parametrize(
    "policy", [lambda env: 3, lambda env: 1 if env._steps % 6 else 3, lambda env: env.action_space.sample()]
)
def test_a_blind_policy_fails(policy):
    env = gym.make(ID)
    env.action_space.seed(0)
    returns = [play(env, policy, seed)[0] for seed in range(600)]
    assert abs(np.mean(returns)) < 0.1 < np.mean(np.abs(returns))


def test_time_limit_truncates():
    env = gym.make(ID, continuous=True)
    env.reset(seed=0)
    assert [env.step(np.zeros(2))[2:4] for _ in range(30)] == [(False, False)] * 29 + [(False, True)]


def test_splits_share_their_dynamics_over_many_episodes():
    positions = []
    for split in splits(ID):
        env = gym.make(ID, split=split)
        env.reset(seed=0)
        for _ in range(5):
            env.reset()
        positions.append(env.unwrapped.offsets)
    assert (np.array(positions) == positions[0]).all()


@pytest.mark.parametrize(("split", "moves"), [("train", False), ("moving_background", True)])
def test_background_motion(split, moves):
    env = gym.make(ID, split=split, continuous=True)
    _, frames = play(env, lambda env: np.zeros(2), seed=0)
    assert (frames[0] != frames[5]).any() == moves


@pytest.mark.parametrize("color_only", [False, True])
def test_shape_is_a_cue_unless_color_only(color_only):
    frame, _ = gym.make(ID, color_only=color_only).reset(seed=0)
    goal, hazard = ((frame == color).all(-1).sum() for color in [(76, 178, 102), (178, 76, 102)])
    assert goal > 0 and (goal == hazard) == color_only


@pytest.mark.parametrize(("split", "sigma"), [("color_easy", 0.1), ("color_hard", 0.2)])
def test_color_noise(split, sigma):
    assert jitter(np.full(5000, 0.5), split, np.random.default_rng(0)).std() == pytest.approx(sigma, rel=0.05)
