"""Estimate from its symptoms, with no reward, how much of its seen return an agent keeps in a place."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sb3_visgen.robust.symptoms import Symptoms

# What `python benchmarks/footage.py calibrate` prints. A share is exp(-x), where x is the weighted sum of its terms.
ORIGINAL_WEIGHTS = (1.0, 2.1, 2.09)
ROBUST_WEIGHTS = (1.88, 0.3, 0.48)
# Tasks differ in how much of an error they forgive, so x may be this many times as large or as small. Returns are noisy too.
# Such ranges held nine in ten returns of a task that the weights were not fitted on, in the shifts of the calibration.
_SPREAD, _NOISE = 3.0, 0.1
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


def _estimate(weights: Sequence[float], terms: Sequence[float]) -> Estimate:
    value = math.exp(-sum(weight * term for weight, term in zip(weights, terms, strict=True)))
    return Estimate(value, max(value**_SPREAD - _NOISE, 0.0), min(value ** (1 / _SPREAD) + _NOISE, 1.0))


def _doubts(symptoms: Symptoms) -> list[str]:
    if symptoms.likeness < _LEAST_LIKENESS:
        return ["The front end finds too little of the task in this footage. Check that it shows the task, and in motion."]
    if symptoms.objects < _LEAST_OBJECTS:
        return ["The repaired frames lack some of the task's objects. They were not filmed, or the front end hides them."]
    return []


def prognose(symptoms: Symptoms) -> Prognosis:
    original, robust = _estimate(ORIGINAL_WEIGHTS, original_terms(symptoms)), _estimate(ROBUST_WEIGHTS, robust_terms(symptoms))
    return Prognosis(original, robust, _doubts(symptoms))
