"""A second small pixel game, with a fixed camera, small objects and one reward at the end."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_visgen.checks import check_choice
from sb3_visgen.envs.colors import COLOR_NOISE, jitter, to_uint8, waves

SPLITS = ("train", "color_easy", "color_hard", "moving_background")

# Lengths are in pixels.
_SIZE, _GROUND, _MARGIN = 48, 42, 4
_FALL, _MOVE, _REACH, _MIN_SPACING = 3, 4, 4, 10
_N_STEPS = 12
# Sky, ground, paddle, ball and spike
_COLORS = np.array([(0.6, 0.75, 0.9), (0.45, 0.4, 0.25), (0.2, 0.2, 0.3), (0.9, 0.45, 0.1), (0.4, 0.15, 0.5)])
_PADDLE, _BALL, _SPIKE = (np.argwhere(np.ones(shape)) - np.array(shape) // 2 for shape in ((2, 7), (4, 4), (7, 2)))


class CatchEnv(gym.Env):
    """
    A ball and a spike fall for 12 steps. Move the paddle left or right, or stay, to be under the ball when they land.

    The last step pays +1 under the ball and -1 under the spike. Both are placed by the same rule, so a policy that
    ignores the picture has an expected return of 0. A seed gives the same episodes in every split.

    :param split: ``train``, ``color_easy``, ``color_hard`` or ``moving_background``
    :param render_mode: ``rgb_array`` or None
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, split: str = "train", render_mode: str | None = None) -> None:
        check_choice("split", split, SPLITS)
        self.split = split
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, (_SIZE, _SIZE, 3), np.uint8)
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        while True:
            self._columns = self.np_random.integers(_MARGIN, _SIZE - _MARGIN, 3)  # paddle, ball, spike
            if abs(self._columns[1] - self._columns[2]) >= _MIN_SPACING:
                break
        # Looks have their own generator, so that every split consumes the same random numbers.
        self._draw_look(np.random.default_rng(self.np_random.integers(2**63)))
        return self._observe(), {}

    def step(self, action: np.ndarray | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._columns[0] = min(max(self._columns[0] + _MOVE * (int(action) - 1), _MARGIN), _SIZE - _MARGIN - 1)
        self._steps += 1
        landed = self._steps == _N_STEPS
        caught, hit = (landed & (abs(self.offsets) <= _REACH)).tolist()
        return self._observe(), float(caught - hit), landed, False, {"is_success": caught}

    def render(self) -> Any:
        return self._observe() if self.render_mode == "rgb_array" else None

    @property
    def offsets(self) -> np.ndarray:
        """How many pixels the ball and the spike are to the right of the paddle."""
        return self._columns[1:] - self._columns[0]

    def _draw_look(self, rng: np.random.Generator) -> None:
        self._palette = to_uint8(jitter(_COLORS, self.split, rng) if self.split in COLOR_NOISE else _COLORS)
        self._sky, self._drift = np.tile(self._palette[0], (_SIZE, _SIZE, 1)), np.zeros(2, int)
        if self.split == "moving_background":
            self._sky, self._drift = to_uint8(waves(_SIZE, _SIZE, rng)), rng.integers(-3, 4, 2)

    def _observe(self) -> np.ndarray:
        image = np.roll(self._sky, self._steps * self._drift, (0, 1)) if self._drift.any() else self._sky.copy()
        image[_GROUND:] = self._palette[1]
        height = 3 + _FALL * self._steps
        sprites, rows = (_PADDLE, _BALL, _SPIKE), (_GROUND - 1, height, height)
        for sprite, row, column, color in zip(sprites, rows, self._columns, self._palette[2:], strict=True):
            image[sprite[:, 0] + row, sprite[:, 1] + column] = color
        return image
