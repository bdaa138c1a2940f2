"""When to phase a method in: at set fractions of a run, or as the agent's return rises."""

import warnings
from bisect import bisect
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_visgen.common.checks import as_number

Warmup = Sequence[float] | Literal["auto"] | None

_MIN_EPISODES, _MAX_FIRST_EPISODES = 4, 200
_STANDARD_ERRORS = 2.0
# The phase is full once the last two fifths of the run show this share of the same gain, which leaves room for noise.
_SETTLED = 0.93
# A steady climb gives a share of 3/4, and so a phase of about 0.1. On CoinRun, a higher phase slows the climb.
_STEEPNESS = 10
# A small gain that has settled early in a run is often a pause before the real climb, which a full phase would prevent.
# So the phase stays that of a steady climb until the gain, in standard deviations, or the run's progress is through its range.
_PAUSED_PHASE, _LARGE_GAIN, _LATE_PROGRESS = 0.1, (1.5, 2.0), (0.5, 0.8)
# Random play can be so erratic that even mastery gains few deviations. So at most this multiple of the latest spread counts.
_LATEST_SPREAD = 1.7
# For an agent that has been trained before, whose return may have no more to rise
_TRAINED_WARMUP = (0.0, 0.1)


def as_warmup(warmup: Warmup) -> Warmup:
    if warmup is None or (isinstance(warmup, str) and warmup == "auto"):
        return warmup
    if np.shape(warmup) != (2,):
        raise ValueError(f'`warmup` must be "auto", (start, end) as fractions of the run, or None, got {warmup!r}.')
    start = as_number("warmup start", warmup[0], high=1.0)
    return start, as_number("warmup end", warmup[1], low=start, high=1.0)


def _ratio(gain: float, spread: float) -> float:
    return float(gain / spread) if spread else np.inf


class LearningCurve:
    """The return of every episode and the step at which it ended. It needs no ``Monitor``."""

    def __init__(self) -> None:
        self._returns: list[float] = []
        self._ends: list[int] = []
        self._running: np.ndarray | float = 0.0
        self._steps, self._next_look, self._maturity, self._gain = 0, 0.0, 0.0, 0.0

    def restart_episodes(self) -> None:
        self._running = 0.0

    def add(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        """Record one step of a ``VecEnv``."""
        self._steps += 1
        totals, dones = self._running + rewards.astype(float), dones.astype(bool)
        self._returns += totals[dones].tolist()
        self._ends += [self._steps] * int(dones.sum())
        self._running = np.where(dones, 0.0, totals)

    def maturity(self, progress: float) -> float:
        """
        0 until the return is clearly above that of the first episodes, and near 1 once it has settled there.

        It stays low while the return climbs or falls fast, as the last two fifths of the run then differ.

        :param progress: The share of the run that is done
        """
        if self._steps >= self._next_look:
            self._next_look, (self._maturity, self._gain) = 1.01 * self._steps, self._measure()
        limits = (_PAUSED_PHASE, 1.0)
        limit = max(np.interp(self._gain, _LARGE_GAIN, limits), np.interp(progress, _LATE_PROGRESS, limits))
        return min(self._maturity, float(limit))

    def _measure(self) -> tuple[float, float]:
        """How far the return has settled, and its sure gain in standard deviations."""
        early, then, now = (bisect(self._ends, share * self._steps) for share in (0.2, 0.6, 0.8))
        early = min(max(early, _MIN_EPISODES), _MAX_FIRST_EPISODES)
        now = min(now, len(self._returns) - _MIN_EPISODES)
        if (then := min(then, now - _MIN_EPISODES)) < early:
            return 0.0, 0.0
        first, *later = (np.array(self._returns[a:b]) for a, b in ((0, early), (then, now), (now, None)))
        lower, higher = sorted(later, key=np.mean)
        gain = lower.mean() - first.mean()
        error = np.sqrt(first.var(ddof=1) / len(first) + lower.var(ddof=1) / len(lower))
        if (sure_gain := gain - _STANDARD_ERRORS * error) <= 0:
            return 0.0, 0.0
        spread = np.sqrt((first.var() + lower.var()) / 2)
        share = min(2 * _ratio(sure_gain, spread), 1.0) * gain / (higher.mean() - first.mean())
        spread = min(spread, _LATEST_SPREAD * later[-1].std())
        return min(float(share) / _SETTLED, 1.0) ** _STEEPNESS, _ratio(sure_gain, spread)


class PhaseIn:
    """How far a callback has phased its method in. It follows one model over several calls of ``learn``."""

    def __init__(self) -> None:
        self._model: Any = None
        self._curve: LearningCurve | None = None
        self._highest = 0.0

    def start(self, model: BaseAlgorithm) -> None:
        if self._model is not model:
            self._model, self._curve = model, None if model._n_updates else LearningCurve()
        if self._curve is not None and model.num_timesteps == 0:
            self._curve.restart_episodes()

    def record(self, step: Mapping[str, Any]) -> None:
        """:param step: A callback's ``locals``"""
        if self._curve is not None:
            normalize = self._model.get_vec_normalize_env()
            self._curve.add(normalize.get_original_reward() if normalize else step["rewards"], step["dones"])

    def phase(self, warmup: Warmup, progress: float) -> float:
        """From 0 to 1, when the share ``progress`` of the run is done."""
        if not isinstance(warmup, str):
            return 1.0 if warmup is None else float(np.interp(progress, warmup, (0.0, 1.0)))
        return self.phase(_TRAINED_WARMUP, progress) if self._curve is None else self._curve.maturity(progress)

    def advance(self, warmup: Warmup) -> float:
        """The phase for the model's next update."""
        phase = self.phase(warmup, self._model.num_timesteps / max(self._model._total_timesteps, 1))
        self._highest = max(self._highest, phase)
        return phase

    def warn_if_idle(self, method: str, waiter: str = "it") -> None:
        """Warn if no update has had more than a slight phase."""
        if self._highest < 0.1:
            warnings.warn(
                f"{method} has had little or no effect, as {waiter} waits for the return to rise and settle. "
                "Train for longer, or set `warmup`.",
                stacklevel=2,
            )

    def state(self) -> dict[str, Any] | None:
        """What a checkpoint keeps."""
        return None if self._curve is None else vars(self._curve)

    def restore(self, model: BaseAlgorithm, state: dict[str, Any] | None) -> None:
        self._model, self._curve = model, None
        if state is not None:
            self._curve = LearningCurve()
            vars(self._curve).update(state)
            self._curve.restart_episodes()
