"""Compare the copy's return in the training env with its teacher's, on the same episodes."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import stats

# As shares of the teacher's return: the fall that must be visible, the one on which training goes on, and one that fails
_VISIBLE, _TOLERATED, _FAILING = 0.05, 0.03, 0.25
_FIRST_EPISODES, _FIRST_STEPS, _MAX_FIRST_EPISODES, _MAX_DOUBLINGS = 10, 2500, 200, 2
# Fewer may well lose the same by chance, which makes their interval a point.
_MIN_FAILING_EPISODES = 4
_FIRST_SEED = 2_000_000  # Not the episodes of `evaluate_generalization`, on which the copy is later judged


class Episodes(Protocol):
    returns: list[float]
    lengths: list[int]


# Plays a number of episodes from a seed.
Player = Callable[[int, int], Episodes]


class Verdict(NamedTuple):
    """Mean returns, half the width of the 95% interval of their difference, and whether every return was the same."""

    teacher: float
    copy: float
    margin: float
    n_episodes: int
    constant: bool = False

    @property
    def fall(self) -> float:
        return self.teacher - self.copy

    @property
    def behind(self) -> bool:
        return self.fall > _TOLERATED * abs(self.teacher)

    @property
    def failed(self) -> bool:
        """Whether it leaves no doubt that the copy is far worse."""
        return self.n_episodes >= _MIN_FAILING_EPISODES and self.fall - self.margin > _FAILING * abs(self.teacher)

    @property
    def conclusive(self) -> bool:
        """Whether it would show a fall of 5%, or leaves no doubt that there is one or none."""
        visible = _VISIBLE * abs(self.teacher)
        return self.margin <= max(visible, abs(self.fall - visible))


def compare_scores(teacher: Sequence[float], copy: Sequence[float]) -> Verdict:
    """From the scores of both agents in the same trials."""
    n = len(teacher)
    margin = stats.t.ppf(0.975, n - 1) * stats.sem(np.subtract(teacher, copy)) if n > 1 else np.inf
    constant = n > 1 and len({*teacher, *copy}) == 1
    return Verdict(float(np.mean(teacher)), float(np.mean(copy)), float(margin), n, constant)


class SeenCheck:
    """
    :param n_episodes: The size of each check. By default it grows while a check cannot tell.
    :param n_envs: The episodes that a player plays at once
    """

    def __init__(self, teacher: Player, copy: Player, n_episodes: int | None, n_envs: int = 1) -> None:
        self._teacher, self._copy, self._n_episodes, self._n_envs = teacher, copy, n_episodes, n_envs
        self.teacher_returns: list[float] = []
        self.seconds = 0.0

    def start(self, max_seconds: float = math.inf) -> None:
        """
        Play the teacher's episodes, which shows how long a check takes.

        Under ``max_seconds``, it plays only as many at a time as there are envs, so that it can stop early.
        """
        self._part = self._n_episodes or (_FIRST_EPISODES if max_seconds == math.inf else min(self._n_envs, _FIRST_EPISODES))
        start, n_steps = time.monotonic(), 0
        while True:
            n_steps += sum(self._extend(self.teacher_returns, self._teacher).lengths)
            self.seconds, self._first = time.monotonic() - start, len(self.teacher_returns)
            is_enough = self._first >= _MAX_FIRST_EPISODES or (self._first >= _FIRST_EPISODES and n_steps >= _FIRST_STEPS)
            seconds_with_more = self.seconds * (self._first + self._part) / self._first
            if self._n_episodes or is_enough or seconds_with_more > max_seconds:
                break

    def run(self, deadline: float) -> Verdict:
        returns: list[float] = []
        for doubling in range(1 if self._n_episodes else _MAX_DOUBLINGS + 1):
            n = self._first * 2**doubling
            for played, player in ((self.teacher_returns, self._teacher), (returns, self._copy)):
                while len(played) < n:  # In equal parts, as a VecEnv is seeded only at the start of each.
                    self._extend(played, player)
            verdict = compare_scores(self.teacher_returns[:n], returns)
            if verdict.conclusive or time.monotonic() + 2 * 2**doubling * self.seconds > deadline:
                break
        return verdict

    def _extend(self, returns: list[float], player: Player) -> Episodes:
        result = player(self._part, _FIRST_SEED + len(returns))
        returns += result.returns
        return result
