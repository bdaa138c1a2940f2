"""How much of an error in its actions an agent's task forgives, from the returns of episodes with known errors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

# How far tasks are from the usual one, as standard deviations: of the logarithm of the severity, and of the floor
_SEVERITY_SPREAD, _FLOOR_SPREAD = 0.6, 0.3


class Tolerance(NamedTuple):
    """
    An agent's curve of return against harm. A harm of x leaves the usual task exp(-x) of its return.

    :param severity: How many times as much a harm counts in this task
    :param floor: The share of the return that no harm takes away
    :param uncertainty: The standard error of the logarithm of ``severity``
    """

    severity: float = 1.0
    floor: float = 0.0
    uncertainty: float = _SEVERITY_SPREAD

    def share(self, harm: Any) -> Any:
        """Of the seen return, under a harm or an array of them."""
        return self.floor + (1 - self.floor) * np.exp(-self.severity * harm)


def fit_tolerance(episodes: Sequence[tuple[float, float]]) -> Tolerance | None:
    """
    The fewer and noisier the episodes are, the nearer it stays to the usual task's. None if they show nothing.

    :param episodes: The harm and the return of each
    """
    harms, returns = np.reshape(episodes, (-1, 2)).T
    if harms.all() or not harms.any() or not np.isfinite(episodes).all():
        return None
    if returns[harms == 0].mean() <= 0:  # A share of that has no meaning, so it counts from the worst episode.
        returns = returns - returns.min()
    if (seen := returns[harms == 0].mean()) == 0 or np.allclose(shares := returns / seen, 1):
        return None

    def errors(guess: np.ndarray) -> np.ndarray:
        log_severity, floor, level = guess
        misfits = (level * Tolerance(math.exp(log_severity), floor).share(harms) - shares) / shares.std()
        return np.r_[misfits, log_severity / _SEVERITY_SPREAD, floor / _FLOOR_SPREAD]

    fit = least_squares(errors, (0.0, 0.1, 1.0), bounds=((-10, 0, 0), (10, 1, np.inf)))
    return Tolerance(math.exp(fit.x[0]), float(fit.x[1]), math.sqrt(np.linalg.inv(fit.jac.T @ fit.jac)[0, 0]))
