"""Show that Maze and Lift can be solved: scripted policies that read the state, beside random actions."""

import argparse
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_visgen.evaluation import GeneralizationResult, SplitResult


def maze_expert(maze: Any, step: int) -> int:
    """Turn to the next cell of a shortest path, and go."""
    goal, start = tuple(maze.goal.astype(int)), tuple(maze.position.astype(int))
    towards, frontier = {goal: goal}, deque([goal])
    while start not in towards:
        x, y = cell = frontier.popleft()
        for neighbour in [(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)]:
            if not maze.walls[neighbour] and neighbour not in towards:
                towards[neighbour] = cell
                frontier.append(neighbour)
    dx, dy = np.array(towards[start]) + 0.5 - maze.position
    error = (np.arctan2(dy, dx) - maze.heading + np.pi) % (2 * np.pi) - np.pi
    return 0 if abs(error) < 0.1 else (4 if abs(error) > 0.4 else 6) + int(error < 0)


def lift_expert(lift: Any, step: int) -> np.ndarray:
    """Move the open hand over the block, lower it, close it, and raise it."""
    import mujoco

    physics = lift.physics
    site = physics.model.ptr.site("jaco_arm/jaco_hand/pinchsite").id
    target = lift.block_position + np.array([0, 0, 0.0 if 50 <= step < 110 else 0.1])
    position, rotation = np.zeros((2, 3, physics.model.nv))
    mujoco.mj_jacSite(physics.model.ptr, physics.data.ptr, position, rotation, site)
    tilt = np.cross(physics.data.site_xmat[site].reshape(3, 3)[:, 2], (0, 0, -1))
    wanted = np.concatenate([4 * (target - physics.data.site_xpos[site]), 2 * tilt])
    joints = np.linalg.lstsq(np.vstack([position, rotation])[:, :6], wanted, rcond=1e-2)[0] / lift._action_scale[:6]
    return np.concatenate([joints / max(np.abs(joints).max(), 1), [-0.5 if step < 90 else 0.5] * 3])


def play(env: gym.Env, policy: Callable[[Any, int], Any], n_episodes: int) -> SplitResult:
    returns, lengths, successes = [], [], []
    for seed in range(n_episodes):
        env.reset(seed=seed)
        env.action_space.seed(seed)
        rewards, done = [], False
        while not done:
            _, reward, terminated, truncated, info = env.step(policy(env.unwrapped, len(rewards)))
            rewards.append(float(reward))
            done = terminated or truncated
        returns.append(sum(rewards))
        lengths.append(len(rewards))
        successes += [bool(info["is_success"])] if "is_success" in info else []
    return SplitResult(returns, lengths, successes or None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10, help="with seeds from 0 up")
    parser.add_argument("--save", action="store_true", help="write maze.json and lift.json")
    args = parser.parse_args()
    for name, expert in [("Maze", maze_expert), ("Lift", lift_expert)]:
        # Neither policy looks at the picture.
        with gym.make(f"VisGen/{name}-v0", image_size=16) as env:
            policies = {"scripted": expert, "random": lambda task, step: task.action_space.sample()}
            result = GeneralizationResult({label: play(env, policy, args.episodes) for label, policy in policies.items()})
        print(f"{name}\n{result}\n")
        if args.save:
            result.save(f"{name.lower()}.json")


if __name__ == "__main__":
    main()
