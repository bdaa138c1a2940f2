"""When to phase a method in: at set fractions of a run, or as the agent's return rises."""

import warnings
from bisect import bisect
from collections.abc import Sequence
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_visgen.checks import as_number
from sb3_visgen.methods.attachment import AttachedCallback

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
# The share of a call of `learn` over which the phase rises, for an agent that has been trained before
_TRAINED_WARMUP = 0.1
# Beyond so many episodes, a curve keeps only every second one, then every fourth, and so on.
_MAX_EPISODES = 10_000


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
    """
    The returns of episodes and the steps at which they ended. It needs no ``Monitor``.

    :param record: What an earlier curve has gathered. It is plain data, and is changed in place.
    """

    def __init__(self, record: dict[str, Any] | None = None) -> None:
        empty = dict(returns=[], ends=[], steps=0, episodes=0, stride=1, next_look=0.0, maturity=0.0, gain=0.0)
        self.record: dict[str, Any] = {} if record is None else record
        self.record.update(empty | self.record)
        self._running: np.ndarray | float = 0.0
        # The model's count of steps when the curve last grew
        self.recorded_until = 0

    def restart_episodes(self) -> None:
        self._running = 0.0

    def add(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        """Record one step of a ``VecEnv``."""
        record = self.record
        record["steps"] += 1
        totals, dones = self._running + rewards.astype(float), dones.astype(bool)
        self._running = np.where(dones, 0.0, totals)
        for total in totals[dones].tolist():
            record["episodes"] += 1
            if record["episodes"] % record["stride"] == 0:
                record["returns"].append(total)
                record["ends"].append(record["steps"])
        if len(record["returns"]) > _MAX_EPISODES:
            record["stride"] *= 2
            del record["returns"][_MAX_FIRST_EPISODES::2], record["ends"][_MAX_FIRST_EPISODES::2]

    def maturity(self, progress: float) -> float:
        """
        0 until the return is clearly above that of the first episodes, and near 1 once it has settled there.

        It stays low while the return climbs or falls fast, as the last two fifths of the run then differ.

        :param progress: The share of the run that is done
        """
        record = self.record
        if record["steps"] >= record["next_look"]:
            record["next_look"] = 1.01 * record["steps"]
            record["maturity"], record["gain"] = self._measure()
        limits = (_PAUSED_PHASE, 1.0)
        limit = max(np.interp(record["gain"], _LARGE_GAIN, limits), np.interp(progress, _LATE_PROGRESS, limits))
        return min(record["maturity"], float(limit))

    def _measure(self) -> tuple[float, float]:
        """How far the return has settled, and its sure gain in standard deviations."""
        returns, ends, steps = self.record["returns"], self.record["ends"], self.record["steps"]
        early, then, now = (bisect(ends, share * steps) for share in (0.2, 0.6, 0.8))
        early = min(max(early, _MIN_EPISODES), _MAX_FIRST_EPISODES)
        now = min(now, len(returns) - _MIN_EPISODES)
        then = min(then, now - _MIN_EPISODES)
        if then < early:
            return 0.0, 0.0
        first, previous, latest = np.array(returns[:early]), np.array(returns[then:now]), np.array(returns[now:])
        lower, higher = sorted([previous, latest], key=np.mean)
        gain = lower.mean() - first.mean()
        error = np.sqrt(first.var(ddof=1) / len(first) + lower.var(ddof=1) / len(lower))
        if (sure_gain := gain - _STANDARD_ERRORS * error) <= 0:
            return 0.0, 0.0
        spread = np.sqrt((first.var() + lower.var()) / 2)
        share = min(2 * _ratio(sure_gain, spread), 1.0) * gain / (higher.mean() - first.mean())
        spread = min(spread, _LATEST_SPREAD * latest.std())
        return min(float(share) / _SETTLED, 1.0) ** _STEEPNESS, _ratio(sure_gain, spread)


# Each model's curve, which all its callbacks share. A loaded model gets a new one, as its episodes start anew.
_curves: WeakKeyDictionary[BaseAlgorithm, LearningCurve] = WeakKeyDictionary()


class PhasedCallback(AttachedCallback):
    """
    A callback that phases its method in.

    What decides the phase is kept in the model's ``learning_curve``, as plain data. So it is saved with the model, which
    still loads without this package, and a new callback goes on where the last one stopped.
    """

    # Of this call of `learn`. It is None until then, as rl-zoo also ends a callback that has not started.
    _highest_phase: float | None = None

    def setup(self) -> None:
        super().setup()
        model = self.model
        self._first_step, self._highest_phase = model.num_timesteps, 0.0
        record = vars(model).setdefault("learning_curve", {"trained_phase": 0.0} if model._n_updates else {})
        if model not in _curves or _curves[model].record is not record:
            _curves[model] = LearningCurve(record)
        self._curve = _curves[model]
        if model.num_timesteps == 0:
            self._curve.restart_episodes()
        self._curve.recorded_until = model.num_timesteps

    def _on_step(self) -> bool:
        super()._on_step()
        if self._curve.recorded_until != self.model.num_timesteps:
            self._curve.recorded_until = self.model.num_timesteps
            normalize = self.model.get_vec_normalize_env()
            self._curve.add(normalize.get_original_reward() if normalize else self.locals["rewards"], self.locals["dones"])
        return True

    def _progress(self) -> float:
        """The share of the run that is done."""
        return min(self.model.num_timesteps / max(self.model._total_timesteps, 1), 1.0)

    def _next_phase(self, warmup: Warmup) -> float:
        """The phase for the model's next update, from 0 to 1."""
        if warmup is None:
            phase = 1.0
        elif not isinstance(warmup, str):
            phase = float(np.interp(self._progress(), warmup, (0.0, 1.0)))
        elif "trained_phase" in self._curve.record:
            phase = self._phase_of_trained_agent()
        else:
            phase = self._curve.maturity(self._progress())
        self._highest_phase = max(self._highest_phase or 0.0, phase)
        return phase

    def _phase_of_trained_agent(self) -> float:
        """An agent that was trained before its curve began may have no more return to gain, so it does not wait for any."""
        record, model = self._curve.record, self.model
        share = (model.num_timesteps - self._first_step) / max(model._total_timesteps - self._first_step, 1)
        record["trained_phase"] = max(record["trained_phase"], min(share / _TRAINED_WARMUP, 1.0))
        return record["trained_phase"]

    def _warn_if_idle(self, method: str, waiter: str = "it") -> None:
        """Warn if no update has had more than a slight phase."""
        if self._highest_phase is not None and self._highest_phase < 0.1:
            warnings.warn(
                f"{method} has had little or no effect, as {waiter} waits for the return to rise and settle. "
                "Train for longer, or set `warmup`.",
                stacklevel=2,
            )
