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
    The percentile interval of a statistic. None if any sample has a single value.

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
    low, high = result.confidence_interval
    return (float(low), float(high)) if np.isfinite([low, high]).all() else None


def mean_interval(values: ArrayLike) -> Interval | None:
    return bootstrap_interval([values], lambda sample: sample.mean(-1))


def student_interval(values: Sequence[float]) -> Interval | None:
    """That of the mean of a few values, such as training runs. A bootstrap's could never reach past the best or the worst."""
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


def interquartile_interval(scores_per_task: Sequence[Sequence[float]]) -> Interval | None:
    """
    The stratified bootstrap's interval of :func:`interquartile_mean`, widened as Student's is for a few runs.

    Resampling ``n`` runs shrinks their variance by ``(n - 1) / n``, and takes that variance for known.
    """
    interval = bootstrap_interval(scores_per_task, interquartile_mean)
    if interval is None:
        return None
    n_runs = sum(map(len, scores_per_task))
    freedom = n_runs - len(scores_per_task)
    factor = np.sqrt(n_runs / freedom) * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975)
    centre = interquartile_mean(*scores_per_task)
    low, high = centre + factor * (np.array(interval) - centre)
    return float(low), float(high)
