"""95% intervals."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Interval = tuple[float, float]


def bootstrap_interval(
    samples: Sequence[ArrayLike], statistic: Callable[..., np.ndarray], paired: bool = False
) -> Interval | None:
    """
    The percentile interval of a statistic, widened for small samples. None if any sample has a single value.

    Resampling ``n`` values shrinks their variance by ``(n - 1) / n``, and takes it for known, where Student's t does not.

    :param statistic: Takes one array per sample, and reduces their last axis
    :param paired: Draw the same places of every sample, rather than resample each by itself
    """
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    if min(map(len, arrays)) < 2:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Of ratios that are not finite
        options = {"n_resamples": 2000, "batch": 200, "method": "percentile", "random_state": np.random.default_rng(0)}
        result = stats.bootstrap(arrays, lambda *resampled, axis: statistic(*resampled), paired=paired, **options)
    if not np.isfinite(result.confidence_interval).all():
        return None
    sizes = [len(arrays[0])] if paired else list(map(len, arrays))
    freedom = sum(sizes) - len(sizes)
    widening = np.sqrt(sum(sizes) / freedom) * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975)
    estimate = statistic(*arrays)
    low, high = estimate + widening * (np.array(result.confidence_interval) - estimate)
    return float(low), float(high)


def mean_interval(values: ArrayLike) -> Interval | None:
    return bootstrap_interval([values], lambda sample: sample.mean(-1))


def student_interval(values: Sequence[float]) -> Interval | None:
    """That of the mean of a few values, such as training runs, which are too few for a bootstrap to show their skew."""
    if len(values) < 2:
        return None
    mean, margin = np.mean(values), stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / np.sqrt(len(values))
    return float(mean - margin), float(mean + margin)


def rate_interval(successes: int, trials: int) -> Interval:
    """Wilson's interval, which stays wide when all trials agree."""
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)


def interquartile_mean(*scores_per_task: ArrayLike) -> np.ndarray:
    """The mean of the middle half of all runs (Agarwal et al. 2021). Bootstrapping it by task is the stratified kind."""
    return stats.trim_mean(np.concatenate(scores_per_task, axis=-1), 0.25, axis=-1)
