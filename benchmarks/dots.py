"""A task in which colour alone tells objects apart, and a script that solves it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_visgen.checks import check_choice
from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.envs.colors import to_uint8

DOTS_LOOKS = ("train", "floor", "photo", "light")
# Lengths are in pixels.
_SIDE, _WALL, _RADIUS, _STRIDE, _SPACING = 64, 3, 3.5, 3, 17
_MAX_STEPS = 40
# The agent, the goal and three decoys
_DOTS = np.array([(0.9, 0.1, 0.1), (0.1, 0.75, 0.1), (0.1, 0.2, 0.9), (0.95, 0.8, 0.1), (0.7, 0.1, 0.8)])
_FLOOR_AND_WALL = np.array([(0.85, 0.85, 0.8), (0.3, 0.3, 0.3)])
_PIXELS = np.mgrid[:_SIDE, :_SIDE] + 0.5
_PLACES = _WALL + _RADIUS, _SIDE - _WALL - _RADIUS


class Dots(gym.Env):
    """
    Steer the red dot to the green one within 40 steps, for a return of 1. Touching any other dot ends the episode.

    All dots have one shape and are placed by one rule. A seed gives the same places under every look.

    :param split: ``floor`` paints the floor and the walls in colours unlike any dot's, ``photo`` has a pale, moving photo
        for a floor, and ``light`` is a tinted light that fades across the room.
    """

    observation_space = spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, split: str = "train") -> None:
        check_choice("split", split, DOTS_LOOKS)
        self.split = split

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        while True:
            self.places = self.np_random.uniform(*_PLACES, (len(_DOTS), 2))
            gaps = np.linalg.norm(self.places[:, None] - self.places, axis=2)
            if gaps[np.triu_indices(len(_DOTS), 1)].min() > _SPACING:
                break
        self._choose_look(np.random.default_rng(self.np_random.integers(2**63)))
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.places[0] = np.clip(self.places[0] + _STRIDE * np.clip(action, -1, 1), *_PLACES)
        self._steps += 1
        touched = np.linalg.norm(self.places[1:] - self.places[0], axis=1) < 2 * _RADIUS
        won, ended = bool(touched[0]), bool(touched.any())
        return self._observe(), float(won), ended, not ended and self._steps >= _MAX_STEPS, {"is_success": won}

    def _choose_look(self, rng: np.random.Generator) -> None:
        self._surfaces, self._light = _FLOOR_AND_WALL, np.ones(3)
        if self.split == "floor":
            colors = rng.random((100, 3))
            self._surfaces = colors[np.linalg.norm(colors[:, None] - _DOTS, axis=2).min(axis=1) > 0.45][:2]
        elif self.split == "photo":
            self._photos = Backgrounds(None).play(int(rng.integers(2**31)), _SIDE, _SIDE, rng)
        elif self.split == "light":
            distance = np.hypot(*_PIXELS - rng.uniform(0, _SIDE, (2, 1, 1))) / _SIDE
            self._light = rng.uniform(0.7, 1.1, 3) * (1 - 0.5 * distance[..., None])

    def _observe(self) -> np.ndarray:
        floor, wall = self._surfaces
        image, inside = np.full((_SIDE, _SIDE, 3), wall), np.s_[_WALL:-_WALL, _WALL:-_WALL]
        # At its full contrast, a photo's reds would hide the red dot.
        image[inside] = 0.3 + 0.6 * next(self._photos)[inside] / 255 if self.split == "photo" else floor
        for (row, column), color in zip(self.places, _DOTS, strict=True):
            image[(_PIXELS[0] - row) ** 2 + (_PIXELS[1] - column) ** 2 < _RADIUS**2] = color
        return to_uint8(image * self._light)


def dodge_the_decoys(env: gym.Env, info: dict[str, Any]) -> np.ndarray:
    """Head for the goal. A near decoy pushes the dot away, and around it if it is in the way."""
    game: Any = env.unwrapped
    offsets = game.places[1:] - game.places[0]
    distances = np.linalg.norm(offsets, axis=1)
    goal, *decoys = offsets / distances[:, None]
    move = goal.copy()
    for decoy, distance in zip(decoys, distances[1:], strict=True):
        nearness, side = np.clip((_SPACING - distance) / 7, 0, 1.5), np.array([decoy[1], -decoy[0]])
        move += nearness * (max(goal @ decoy, 0) * (np.sign(goal @ side) * side - 0.5 * decoy) - 0.5 * decoy)
    return move / max(np.linalg.norm(move), 0.5)
