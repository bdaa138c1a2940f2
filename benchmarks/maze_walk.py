"""``VisGen/Maze-v0`` in short episodes, and a script that plays it from what one frame shows."""

from typing import Any

import gymnasium as gym
import numpy as np

import sb3_visgen  # noqa: F401

_FORWARD, _TURN_LEFT, _BEAR_LEFT, _BEAR_RIGHT = 0, 4, 6, 7
# Rays across the camera's view, and the points along each at which walls are looked for, in cells
_RAYS, _REACH = np.radians(np.linspace(-42, 42, 15)), np.arange(1, 61) / 10


def short_maze(split: str = "train") -> gym.Env:
    return gym.make("VisGen/Maze-v0", split=split, max_episode_steps=300)


def follow_the_open_way(env: gym.Env, info: dict[str, Any]) -> np.ndarray:
    """Head for the goal if it is in sight. Otherwise bear to where the view is deepest, or turn left before a wall."""
    maze: Any = env.unwrapped
    dx, dy = maze.goal - maze.position
    bearing = (np.arctan2(dy, dx) - maze.heading + np.pi) % (2 * np.pi) - np.pi
    angles = maze.heading + np.append(_RAYS, bearing)[:, None]
    points = maze.position[:, None, None] + _REACH * np.array([np.cos(angles), np.sin(angles)])
    is_open = ~maze.walls[tuple(points.astype(int).clip(0, len(maze.walls) - 1))]
    *depths, towards_goal = _REACH[0] * is_open.cumprod(axis=1).sum(axis=1)
    if abs(bearing) > np.pi / 4 or towards_goal < np.hypot(dx, dy) - _REACH[0]:
        if max(depths) < 1.2:
            return np.array(_TURN_LEFT)
        bearing = np.average(_RAYS, weights=np.minimum(depths, 3) ** 4) - 0.07  # Keeping right finds more side ways.
    return np.array(_FORWARD if abs(bearing) < 0.1 else _BEAR_LEFT if bearing > 0 else _BEAR_RIGHT)
