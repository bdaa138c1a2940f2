"""Steps per second of each environment under random actions, and what DMC's fast render setting changes."""

import time

import gymnasium as gym
import numpy as np

from sb3_visgen.envs import make_vec_env

WALKER = "VisGen/DMC-walker-walk-v0"
CASES = [
    ("VisGen/Collect-v0", 1, {}),
    ("VisGen/Procgen-jumper-v0", 32, {}),
    ("VisGen/CoinRun-Large-v0", 32, {}),
    (WALKER, 1, {}),
    (WALKER, 1, {"fast_render": True}),
    (WALKER, 1, {"fast_render": True, "action_repeat": 1}),
    (WALKER, 1, {"fast_render": True, "split": "video_hard"}),
    ("VisGen/Maze-v0", 1, {}),
    ("VisGen/Lift-v0", 1, {}),
]


def steps_per_second(env_id: str, n_envs: int, env_kwargs: dict, seconds: float = 3.0) -> float:
    venv = make_vec_env(env_id, n_envs=n_envs, seed=0, env_kwargs=env_kwargs)
    venv.reset()
    actions = np.array([[venv.action_space.sample() for _ in range(n_envs)] for _ in range(500)])
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        venv.step(actions[steps % len(actions)])
        steps += 1
    elapsed = time.perf_counter() - start
    venv.close()
    return steps * n_envs / elapsed


def fast_render_difference() -> float:
    frames = []
    for fast in (False, True):
        with gym.make(WALKER, fast_render=fast) as env:
            frames.append(np.array([env.reset(seed=seed)[0] for seed in range(20)], dtype=float))
    return float(np.abs(frames[0] - frames[1]).mean())


if __name__ == "__main__":
    for case in CASES:
        print(f"{steps_per_second(*case):7.0f} steps/s  {case[0]} x{case[1]} {case[2] or ''}", flush=True)
    print(f"fast_render changes a pixel by {fast_render_difference():.2f} of 255 on average")
