"""A small pixel game that needs only NumPy."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_visgen.checks import as_count, check_choice
from sb3_visgen.envs.colors import COLOR_NOISE, jitter, to_uint8, waves

SPLITS = ("train", "color_easy", "color_hard", "moving_background")

# Lengths are fractions of the arena's side.
_STEP = 1 / 12
_REACH = 0.14
_RADIUS = 0.11
_MIN_SPACING = 0.3
_TIME_LIMIT = 30
_MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)], dtype=float)
# Floor and agent have the default colours of DMC's floor and body.
_COLORS = np.array([(0.1, 0.2, 0.3), (0.7, 0.5, 0.3), (0.3, 0.7, 0.4), (0.7, 0.3, 0.4)])


def _wrap(offset: np.ndarray) -> np.ndarray:
    return (offset + 0.5) % 1.0 - 0.5


class CollectEnv(gym.Env):
    """
    Reach the disc (+1) and avoid the cross (-1) within 30 steps. Touching either ends the episode.

    The view is centred on the agent and the arena wraps around. Goal and hazard are placed by the same rule, so
    a policy that ignores the picture has an expected return of 0. A seed gives the same episodes in every split.

    :param split: ``train``, ``color_easy``, ``color_hard`` or ``moving_background``
    :param continuous: Take a (down, right) velocity in [-1, 1]² instead of one of up, down, left, right
    :param color_only: Draw the hazard as a disc too, so that only colour tells it from the goal
    :param image_size: Side of the RGB observation in pixels, at least 24
    :param render_mode: ``rgb_array`` or None
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        split: str = "train",
        continuous: bool = False,
        color_only: bool = False,
        image_size: int = 48,
        render_mode: str | None = None,
    ) -> None:
        check_choice("split", split, SPLITS)
        self.split = split
        self.continuous = continuous
        self.render_mode = render_mode
        self._size = size = as_count("image_size", image_size, minimum=24)
        self.observation_space = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.action_space = spaces.Box(-1.0, 1.0, (2,), np.float32) if continuous else spaces.Discrete(len(_MOVES))

        row, column = pixels = np.mgrid[-size // 4 : size // 4 + 1, -size // 4 : size // 4 + 1]
        disc = np.hypot(row, column) <= _RADIUS * size
        extent = np.maximum(abs(row), abs(column))
        cross = (extent <= _RADIUS * size) & (abs(abs(row) - abs(column)) <= _RADIUS * size / 4)
        square = extent <= _RADIUS * size / 2
        self._sprites = [pixels[:, shape] for shape in (square, disc, disc if color_only else cross)]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        while True:
            self._positions = self.np_random.random((3, 2))  # agent, goal, hazard
            gaps = _wrap(self._positions - np.roll(self._positions, 1, axis=0))
            if np.linalg.norm(gaps, axis=1).min() >= _MIN_SPACING:
                break
        # Looks have their own generator, so that every split consumes the same random numbers.
        self._draw_look(np.random.default_rng(self.np_random.integers(2**63)))
        return self._observe(), {}

    def step(self, action: np.ndarray | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._positions[0] += _STEP * (np.clip(action, -1.0, 1.0) if self.continuous else _MOVES[action])
        self._steps += 1
        at_goal, at_hazard = (np.linalg.norm(self.offsets, axis=1) < _REACH).tolist()
        terminated = at_goal or at_hazard
        truncated = not terminated and self._steps >= _TIME_LIMIT
        return self._observe(), float(at_goal - at_hazard), terminated, truncated, {"is_success": at_goal}

    def render(self) -> Any:
        return self._observe() if self.render_mode == "rgb_array" else None

    @property
    def offsets(self) -> np.ndarray:
        """The (down, right) offsets from the agent to the goal and to the hazard, as fractions of the arena."""
        return _wrap(self._positions[1:] - self._positions[0])

    def _draw_look(self, rng: np.random.Generator) -> None:
        colors = jitter(_COLORS, self.split, rng) if self.split in COLOR_NOISE else _COLORS
        self._palette = to_uint8(colors[1:])
        if self.split == "moving_background":
            floor = waves(self._size, self._size, rng)
            self._drift = rng.uniform(-_STEP, _STEP, 2)
        else:
            tiles = 4 * np.arange(self._size) // self._size
            floor = colors[0] + 0.1 * ((tiles[:, None, None] + tiles[:, None]) % 2)
            self._drift = np.zeros(2)
        self._floor = np.tile(to_uint8(floor), (2, 2, 1))

    def _observe(self) -> np.ndarray:
        size = self._size
        top, left = np.rint((self._positions[0] + self._steps * self._drift) * size).astype(int) % size
        image = self._floor[top : top + size, left : left + size].copy()
        centres = np.rint((self._positions - self._positions[0] + 0.5) * size).astype(int)
        for index in (2, 1, 0):
            rows, columns = (self._sprites[index] + centres[index, :, None]) % size
            image[rows, columns] = self._palette[index]
        return image
