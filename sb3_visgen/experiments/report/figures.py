"""The report's charts."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread

from sb3_visgen.evaluation.chart import Score, Scores, agent_colors, chart_height, draw_bars, to_png
from sb3_visgen.experiments.evaluating.result_files import RESULTS
from sb3_visgen.experiments.report.runs import EvaluatedRun
from sb3_visgen.experiments.report.tables import Methods, scores, split_names

_N_BINS = 30
# Heights in inches
_LEAST_HEIGHT = 3.2
_FRAMES_HEIGHT = 2.4


def mean_scores(methods: Methods) -> Scores:
    """The mean over runs, and each run if there are several."""
    found: dict[str, dict[str, Score]] = {label: {} for label in methods}
    for label, runs in methods.items():
        for split in split_names(methods):
            if values := scores(runs, split):
                found[label][split] = Score(float(np.mean(values)), runs=values if len(runs) > 1 else ())
    return found


def _binned(run: EvaluatedRun, edges: np.ndarray) -> np.ndarray | None:
    """The mean training return between each two edges, or None if the run has logged no episode."""
    steps, returns = run.episodes()
    counts, totals = np.histogram(steps, edges)[0], np.histogram(steps, edges, weights=returns)[0]
    filled = np.flatnonzero(counts)
    if not len(filled):
        return None
    return np.interp(range(_N_BINS), filled, totals[filled] / counts[filled])


def _draw_curves(axes: Axes, methods: Methods) -> None:
    """The mean training return, in a band from the worst run to the best."""
    for color, runs in zip(agent_colors(len(methods)), methods.values(), strict=True):
        edges = np.linspace(0, max(runs[0].timesteps, 1), _N_BINS + 1)
        curves = [curve for run in runs if (curve := _binned(run, edges)) is not None]
        if curves:
            axes.plot(edges[1:], np.mean(curves, axis=0), color=color)
            axes.fill_between(edges[1:], np.min(curves, axis=0), np.max(curves, axis=0), color=color, alpha=0.2, lw=0)
    axes.set(xlabel="steps", ylabel="return in training")
    axes.locator_params(axis="x", nbins=5)


def chart(methods: Methods) -> bytes:
    """The scores beside the learning curves, as a PNG."""
    means = mean_scores(methods)
    figure = Figure(figsize=(11, max(chart_height(means), _LEAST_HEIGHT)), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    draw_bars(left, means)
    _draw_curves(right, methods)
    right.set_box_aspect(0.75)  # The bars may need much more height.
    right.set_anchor("N")
    return to_png(figure)


def first_file(runs: list[EvaluatedRun], name: str) -> Path | None:
    """The file of that name of the first run that has one."""
    return next((run.folder / name for run in runs if (run.folder / name).is_file()), None)


def overview(methods: Methods) -> Figure:
    """One frame of each split above the scores on it."""
    means = mean_scores(methods)
    heights = _FRAMES_HEIGHT, max(chart_height(means), _LEAST_HEIGHT)
    figure = Figure(figsize=(8, sum(heights)), layout="constrained")
    top, bottom = figure.subplots(2, 1, height_ratios=heights)
    all_runs = [run for runs in methods.values() for run in runs]
    if frames := first_file(all_runs, f"{RESULTS}.png"):
        top.imshow(imread(frames))
    top.axis("off")
    draw_bars(bottom, means)
    return figure
