"""Estimate from its symptoms, with no reward, how much of its seen return an agent keeps in a place."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_visgen.robust.symptoms import Symptoms
from sb3_visgen.robust.tolerance import Tolerance

# The unit of all harms. The tolerances that agents have stored are in it, so it stays.
_PER_SQUARED_GAP, _PER_CONTINUOUS_GAP = 1.0, 2.1
# From `python benchmarks/footage.py calibrate`.
ORIGINAL_WEIGHTS = (0.78, 2.71)
ROBUST_WEIGHTS = (1.44, 3.73)
# The logarithm of a harm may be off by so much, and by so many standard errors of the task's severity. Returns are noisy too.
# Such ranges held nine in ten returns in the shifts of the calibration.
_HARM_ERROR, _STANDARD_ERRORS, _NOISE = 0.48, 1.65, 0.1
_LEAST_LIKENESS, _LEAST_OBJECTS = 0.4, 0.15
# An object that the repair brings back only in part can mislead the policy, while the other symptoms show nothing.
_ENOUGH_OBJECTS = 0.5
# A front end has missed a move if it leaves more than this share of its error.
_MISSED_SHARE = 0.5


class Estimate(NamedTuple):
    """A share of the seen return, and its likely range."""

    value: float
    low: float
    high: float


class Prognosis(NamedTuple):
    """
    :param doubts: Sentences that say why the estimates cannot be relied on
    :param risks: Sentences that say why the robust agent may keep much less than its estimate
    """

    original: Estimate
    robust: Estimate
    doubts: list[str]
    risks: tuple[str, ...] = ()


def harm_of_gap(gap: float, is_continuous: bool) -> float:
    """A choice among actions forgives a small error, and continuous control does not."""
    return _PER_SQUARED_GAP * gap**2 + _PER_CONTINUOUS_GAP * gap * is_continuous


def original_harm(symptoms: Symptoms, weights: Sequence[float] = ORIGINAL_WEIGHTS) -> float:
    """The gap is too small by whatever the repair has not brought back."""
    per_doubt, per_numbness = weights
    unrepaired = per_doubt * symptoms.doubt + per_numbness * symptoms.numbness**2
    return harm_of_gap(max(symptoms.gap, symptoms.move), symptoms.is_continuous) + unrepaired


def _missed_move(symptoms: Symptoms) -> float:
    """The error from a camera's move that the front end does not undo. The other symptoms cover one that it does."""
    return symptoms.move_left if symptoms.move_left > _MISSED_SHARE * symptoms.move else 0.0


def robust_harm(symptoms: Symptoms, weights: Sequence[float] = ROBUST_WEIGHTS) -> float:
    """The doubt tells of a change that the repair has left in, and the error of objects that it has taken out."""
    gap_per_doubt, per_error = weights
    left_in = max(gap_per_doubt * symptoms.doubt, _missed_move(symptoms))
    return harm_of_gap(left_in, symptoms.is_continuous) + per_error * symptoms.error**2


def _estimate(harm: float, tolerance: Tolerance) -> Estimate:
    spread = math.exp(math.hypot(_HARM_ERROR, _STANDARD_ERRORS * tolerance.uncertainty))
    value, low, high = tolerance.share(np.array([harm, harm * spread, harm / spread])).tolist()
    return Estimate(value, max(low - _NOISE, 0.0), min(high + _NOISE, 1.0))


def _doubts(symptoms: Symptoms) -> list[str]:
    if symptoms.likeness < _LEAST_LIKENESS:
        return ["The front end finds too little of the task in this footage. Check that it shows the task, and in motion."]
    if symptoms.objects < _LEAST_OBJECTS:
        return ["The repaired frames lack some of the task's objects. They were not filmed, or the front end hides them."]
    return []


def prognose(symptoms: Symptoms, tolerance: Tolerance | None = None) -> Prognosis:
    """:param tolerance: The agent's own, if it has been measured"""
    original, robust = (_estimate(harm(symptoms), tolerance or Tolerance()) for harm in (original_harm, robust_harm))
    risks = ["The front end does not undo the camera's move."] if _missed_move(symptoms) else []
    if symptoms.objects < _ENOUGH_OBJECTS:
        risks.append(f"The repaired frames have only {symptoms.objects:.0%} of the colours of the task's objects.")
        robust = robust._replace(low=min(robust.low, symptoms.objects))
    return Prognosis(original, robust, _doubts(symptoms), tuple(risks))
