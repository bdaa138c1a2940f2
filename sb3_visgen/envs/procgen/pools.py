"""
Batches of Procgen games behind one interface.

This file imports nothing from the package, so that ``server.py`` can use it without loading torch.
"""

import os
import sys
from typing import Any, Protocol

import numpy as np

# envpool needs Python 3.11, and the last wheels of `procgen` are for 3.10.
BACKEND = "envpool" if sys.version_info >= (3, 11) else "procgen"

# Per game: frames, rewards, terminated, truncated, whether the level was completed.
Steps = tuple[np.ndarray, list[float], list[bool], list[bool], list[bool]]


class Pool(Protocol):
    def start(self, seeds: list[int]) -> None:
        """Start one game per seed, in place of any earlier ones."""

    def reset(self, index: int) -> tuple[np.ndarray, int]:
        """Begin an episode in one game, and return its frame and level."""

    def step(self, actions: np.ndarray, indices: np.ndarray | None = None) -> Steps:
        """Step the given games, or all."""

    def close(self) -> None: ...


class EnvPool:
    """
    Games in envpool's thread pool.

    :param game: Name of the game
    :param mode: ``easy`` or ``hard``
    :param assets: A folder that holds ``procgen/assets``, or None for the stock art
    :param options: Procgen's own options
    """

    def __init__(self, game: str, mode: str, assets: str | None, options: dict[str, Any]) -> None:
        self._task = f"{game.capitalize()}{mode.capitalize()}-v0"
        self._options = options if assets is None else {**options, "base_path": assets}
        self._pool: Any = None

    def start(self, seeds: list[int]) -> None:
        import envpool

        # envpool cannot reseed a pool, but builds one in under a millisecond.
        self.close()
        self._pool = envpool.make_gymnasium(self._task, num_envs=len(seeds), seed=seeds, channel_first=False, **self._options)

    def reset(self, index: int) -> tuple[np.ndarray, int]:
        frames, info = self._pool.reset(np.array([index], dtype=np.int32))
        return frames[0], int(info["level_seed"][0])

    def step(self, actions: np.ndarray, indices: np.ndarray | None = None) -> Steps:
        frames, rewards, terminated, truncated, info = self._pool.step(actions, indices)
        return frames, rewards.tolist(), terminated.tolist(), truncated.tolist(), (info["prev_level_complete"] > 0).tolist()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None


class OpenAIPool:
    """
    The same on OpenAI's ``procgen`` package.

    It begins the next episode at once and never draws the last frame, so the frame before stands in for it.
    """

    _TIME_LIMITS = {"bigfish": 6000, "bossfight": 4000, "plunder": 4000, "leaper": 500, "maze": 500}  # noqa: RUF012

    def __init__(self, game: str, mode: str, assets: str | None, options: dict[str, Any]) -> None:
        root = None if assets is None else os.path.join(assets, "procgen", "assets", "")
        self._options = dict(options, num=1, num_threads=0, env_name=game, distribution_mode=mode, resource_root=root)
        self._time_limit = self._TIME_LIMITS.get(game, 1000)
        self._games: list[Any] = []

    def start(self, seeds: list[int]) -> None:
        from procgen import ProcgenGym3Env

        self.close()
        self._games = [ProcgenGym3Env(rand_seed=seed, **self._options) for seed in seeds]
        self._steps = [0] * len(seeds)

    def reset(self, index: int) -> tuple[np.ndarray, int]:
        game = self._games[index]
        if self._steps[index]:
            game.act(np.array([-1]))  # Procgen's way to force a reset
            self._steps[index] = 0
        return game.observe()[1]["rgb"][0], int(game.get_info()[0]["level_seed"])

    def step(self, actions: np.ndarray, indices: np.ndarray | None = None) -> Steps:
        games = range(len(actions)) if indices is None else indices
        steps = [self._step(index, action) for index, action in zip(games, actions, strict=True)]
        frames, rewards, terminated, truncated, completed = map(list, zip(*steps, strict=True))
        return np.stack(frames), rewards, terminated, truncated, completed

    def close(self) -> None:
        while self._games:
            self._games.pop().close()

    def _step(self, index: int, action: int) -> tuple[np.ndarray, float, bool, bool, bool]:
        game = self._games[index]
        before = game.observe()[1]["rgb"][0]
        game.act(np.array([action]))
        reward, observation, first = game.observe()
        self._steps[index] += 1
        if not first[0]:
            return observation["rgb"][0], float(reward[0]), False, False, False
        completed = bool(game.get_info()[0]["prev_level_complete"])
        truncated = self._steps[index] >= self._time_limit and not completed
        self._steps[index] = 0
        return before, float(reward[0]), not truncated, truncated, completed


class RepeatingPool:
    """
    Offers some of a pool's actions, and holds each for several frames or until the episode ends.

    :param actions: Procgen's number of each action
    :param repeat: Frames per step, whose rewards are summed
    """

    def __init__(self, pool: Pool, actions: tuple[int, ...], repeat: int) -> None:
        self.start, self.reset, self.close, self._step = pool.start, pool.reset, pool.close, pool.step
        self._actions = np.array(actions, dtype=np.int32)
        self._repeat = repeat

    def step(self, actions: np.ndarray, indices: np.ndarray) -> Steps:
        actions = self._actions[actions]
        frames, rewards, terminated, truncated, completed = map(np.array, self._step(actions, indices))
        for _ in range(self._repeat - 1):
            live = ~(terminated | truncated)
            if not live.any():
                break
            frames[live], more, terminated[live], truncated[live], completed[live] = self._step(actions[live], indices[live])
            rewards[live] += more
        return frames, rewards.tolist(), terminated.tolist(), truncated.tolist(), completed.tolist()


LocalPool = EnvPool if BACKEND == "envpool" else OpenAIPool
