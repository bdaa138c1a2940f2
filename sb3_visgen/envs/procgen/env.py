"""Procgen as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_visgen.checks import as_count, check_choice
from sb3_visgen.envs.procgen.pools import LocalPool, Pool
from sb3_visgen.envs.requirements import PROCGEN

GAMES = (
    *("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball", "fruitbot"),
    *("heist", "jumper", "leaper", "maze", "miner", "ninja", "plunder", "starpilot"),
)
SPLITS = ("train", "test")
N_ACTIONS = 15
_N_LEVELS = 2**31 - 1

POOL_MISUSE = (
    "These Procgen games share one native pool, which steps and seeds them all at once, so no Gymnasium wrapper may "
    "change or repeat actions or choose a seed. Use a VecEnv wrapper instead, or leave out `native_pool`."
)


class ProcgenEnv(gym.Env):
    """
    A Procgen game with 64x64 RGB observations. ``info`` holds ``level_seed`` and ``is_success``.

    :param game: One of the 16 games
    :param split: ``train`` is the first ``num_levels`` levels, and ``test`` all the others
    :param num_levels: Number of training levels
    :param distribution_mode: ``easy`` or ``hard``
    :param paint_vel_info: Draw the agent's velocity in two boxes at the top left, in games that have one
    :param render_mode: ``rgb_array`` or None
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        split: str = "train",
        num_levels: int = 200,
        distribution_mode: str = "easy",
        paint_vel_info: bool = False,
        render_mode: str | None = None,
    ) -> None:
        check_choice("game", game, GAMES)
        check_choice("split", split, SPLITS)
        check_choice("distribution_mode", distribution_mode, ("easy", "hard"))
        as_count("num_levels", num_levels)
        PROCGEN.require()
        self.split = split
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)
        self.action_space = spaces.Discrete(N_ACTIONS)
        self._game = game
        self._mode = distribution_mode
        # Procgen's own `num_levels=0` for "all levels" would include the training levels.
        start, count = (0, num_levels) if split == "train" else (num_levels, _N_LEVELS - num_levels)
        self._options = {"start_level": start, "num_levels": count, "paint_vel_info": paint_vel_info}

        # The pool starts at the first reset, so that games that will share one never start their own.
        self._pool: Pool | None = None
        self._index = 0
        self._shared = False
        self._shared_seed: int | None = None
        self._shared_step: tuple[Any, ...] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        if self._shared:
            if seed not in (None, self._shared_seed):
                raise RuntimeError(POOL_MISUSE)
        elif seed is not None or self._pool is None:
            self._pool = self._pool or self._make_pool()
            self._pool.start([self._draw_pool_seed(seed)])
        assert self._pool is not None
        self._frame, self._level = self._pool.reset(self._index)
        return self._frame, {"level_seed": self._level}

    def step(self, action: np.ndarray | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        assert self._pool is not None, "Call `reset` before `step`."
        if self._shared:
            if self._shared_step is None or self._shared_step[0] != action:
                raise RuntimeError(POOL_MISUSE)
            result, self._shared_step = self._shared_step[1:], None
        else:
            result = tuple(column[0] for column in self._pool.step(np.array([int(action)], dtype=np.int32)))
        self._frame, reward, terminated, truncated, completed = result
        return self._frame, reward, terminated, truncated, {"level_seed": self._level, "is_success": completed and terminated}

    def render(self) -> Any:
        return self._frame if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def _make_pool(self) -> Pool:
        return LocalPool(self._game, self._mode, None, self._options)

    def _draw_pool_seed(self, seed: int | None) -> int:
        super().reset(seed=seed)
        return int(self.np_random.integers(2**31))

    def _pool_key(self) -> tuple[Any, ...]:
        """Equal for games that can share a pool."""
        return type(self), self._game, self.split, self._mode, *self._options.values()
