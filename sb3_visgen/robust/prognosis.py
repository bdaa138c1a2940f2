"""Estimate from its symptoms, with no reward, how much of its seen return an agent keeps in a place."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_visgen.robust.symptoms import Symptoms
from sb3_visgen.robust.tolerance import Tolerance

# What `python benchmarks/footage.py calibrate` prints. A harm is the weighted sum of its terms.
ORIGINAL_WEIGHTS = (1.0, 2.1, 2.09)
ROBUST_WEIGHTS = (1.88, 0.3, 0.48)
# The gap that the repair leaves, for each unit of doubt and of numbness
LEFT_GAP_WEIGHTS = (2.64, 0.11)
# The logarithm of a harm may be off by so much, and by so many standard errors of the task's severity. Returns are noisy too.
# Such ranges held nine in ten returns in the shifts of the calibration.
_HARM_ERROR, _STANDARD_ERRORS, _NOISE = 0.48, 1.65, 0.1
_LEAST_LIKENESS, _LEAST_OBJECTS = 0.4, 0.15


class Estimate(NamedTuple):
    """A share of the seen return, and its likely range."""

    value: float
    low: float
    high: float


class Prognosis(NamedTuple):
    """:param doubts: Sentences that say why the estimates cannot be relied on"""

    original: Estimate
    robust: Estimate
    doubts: list[str]


def original_terms(symptoms: Symptoms) -> list[float]:
    """A choice among actions forgives a small error, and continuous control does not."""
    return [symptoms.gap**2, symptoms.gap * symptoms.is_continuous, symptoms.doubt]


def robust_terms(symptoms: Symptoms) -> list[float]:
    """The more the repair must do, the less exact it is."""
    return [symptoms.doubt, symptoms.gap * symptoms.is_continuous, symptoms.numbness]


def harm_of_gap(gap: float, is_continuous: bool) -> float:
    """That of a look which has no other symptom."""
    return float(np.dot(ORIGINAL_WEIGHTS, original_terms(Symptoms(gap, 0, 0, 1, 1, is_continuous))))


def left_harm(symptoms: Symptoms, weights: Sequence[float] = LEFT_GAP_WEIGHTS) -> float:
    """That of the gap which the repair leaves. A tolerance is measured by gaps, so it suits this better than the terms."""
    return harm_of_gap(np.dot(weights, (symptoms.doubt, symptoms.numbness)), symptoms.is_continuous)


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
    original = np.dot(ORIGINAL_WEIGHTS, original_terms(symptoms))
    robust = np.dot(ROBUST_WEIGHTS, robust_terms(symptoms)) if tolerance is None else left_harm(symptoms)
    tolerance = tolerance or Tolerance()
    return Prognosis(_estimate(original, tolerance), _estimate(robust, tolerance), _doubts(symptoms))
