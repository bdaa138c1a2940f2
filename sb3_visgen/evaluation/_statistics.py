"""95% intervals."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Interval = tuple[float, float]


def bootstrap_interval(samples: Sequence[ArrayLike], statistic: Callable[..., np.ndarray]) -> Interval | None:
    """
    The percentile interval of a statistic, resampling each sample by itself. None if any has a single value.

    :param statistic: Takes one array per sample, and reduces their last axis
    """
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    if min(map(len, arrays)) < 2:
        return None
    rng = np.random.default_rng(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        batches = [statistic(*(rng.choice(array, (200, len(array))) for array in arrays)) for _ in range(10)]
        low, high = np.quantile(np.concatenate(batches), [0.025, 0.975])
    return (float(low), float(high)) if np.isfinite([low, high]).all() else None


def mean_interval(values: ArrayLike) -> Interval | None:
    return bootstrap_interval([values], lambda sample: sample.mean(-1))


def rate_interval(successes: int, trials: int) -> Interval:
    """Wilson's interval, which stays wide when all trials agree."""
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)


def interquartile_mean(*scores_per_task: ArrayLike) -> np.ndarray:
    """The mean of the middle half of all runs (Agarwal et al. 2021). Bootstrapping it by task is the stratified kind."""
    return stats.trim_mean(np.concatenate(scores_per_task, axis=-1), 0.25, axis=-1)
