import numpy as np
from gymnasium.utils import env_checker as gymnasium_checker
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common import env_checker as sb3_checker


def rollout(env, seed=0, steps=4):
    """Observations and rewards of seeded random actions."""
    env.action_space.seed(seed)
    observations, rewards = [env.reset(seed=seed)[0]], []
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        observations.append(env.reset()[0] if terminated or truncated else observation)
        rewards.append(reward)
    return observations, rewards


def pixels(observations):
    return np.array([observation["image"] if isinstance(observation, dict) else observation for observation in observations])


def check_env(make_env):
    """Both libraries' checkers, seeding, rendering, and closing twice."""
    with make_env(render_mode="rgb_array") as env:
        first = rollout(env)
        # These two checks would make further instances, which is slow, and impossible on one CARLA server.
        gymnasium_checker.check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
        sb3_checker.check_env(env.unwrapped)
        assert data_equivalence(first, rollout(env), exact=True)
        frame = env.render()
        assert frame.dtype == np.uint8 and frame.shape[2] == 3
    env.close()
    return first
