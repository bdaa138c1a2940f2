"""The report's charts."""

import io
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread

from sb3_visgen.experiments.evaluating.result_files import RESULTS
from sb3_visgen.experiments.report.runs import EvaluatedRun
from sb3_visgen.experiments.report.tables import Methods, scores, split_names

_N_BINS = 30


def _colors(count: int) -> list[Any]:
    """One for each method. Matplotlib's own cycle starts again after ten."""
    return [f"C{index}" for index in range(count)] if count <= 10 else list(colormaps["turbo"](np.linspace(0.03, 0.97, count)))


def _columns(labels: Collection[str]) -> int:
    """As many columns of the legend as fit above the bars."""
    return max(min(len(labels), 4, 85 // (max(map(len, labels)) + 7)), 1)


def legend(axes: Axes, handles: list, labels: list[str]) -> None:
    # Matplotlib would read a name with dollar signs as a formula, and drop one that starts with an underscore.
    for text in axes.legend(
        handles,
        [f" {label}" for label in labels],
        fontsize=9,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=_columns(labels),
        frameon=False,
    ).get_texts():
        text.set_parse_math(False)


def draw_scores(axes: Axes, methods: Methods) -> None:
    """Bars of the mean over runs, with a dot for each run."""
    splits, width = split_names(methods), 0.8 / len(methods)
    bars, colors = [], _colors(len(methods))
    for index, runs in enumerate(methods.values()):
        values = [scores(runs, split) for split in splits]
        places = np.arange(len(splits)) - 0.4 + (index + 0.5) * width
        bars.append(
            axes.bar(places, [float(np.mean(column)) if column else np.nan for column in values], width, color=colors[index])
        )
        if len(runs) > 1:
            axes.plot(np.repeat(places, list(map(len, values))), np.concatenate(values), "k.", markersize=3)
    slant = {"rotation": 30, "ha": "right"} if len(splits) > 5 else {}
    axes.set_xticks(range(len(splits)), splits, parse_math=False, fontsize=9, **slant)  # type: ignore[arg-type]
    axes.set(ylabel="return")
    legend(axes, bars, list(methods))


def _binned(run: EvaluatedRun, edges: np.ndarray) -> np.ndarray:
    steps, returns = run.episodes()
    counts, totals = np.histogram(steps, edges)[0], np.histogram(steps, edges, weights=returns)[0]
    filled = np.flatnonzero(counts)
    return np.interp(range(_N_BINS), filled, totals[filled] / counts[filled]) if len(filled) else np.full(_N_BINS, np.nan)


def draw_curves(axes: Axes, methods: Methods) -> None:
    """The mean training return, in a band from the worst run to the best."""
    for color, runs in zip(_colors(len(methods)), methods.values(), strict=True):
        edges = np.linspace(0, max(runs[0].result.settings.get("timesteps", 0), 1), _N_BINS + 1)
        curves = [curve for run in runs if not np.isnan(curve := _binned(run, edges)).all()]
        if curves:
            axes.plot(edges[1:], np.mean(curves, axis=0), color=color)
            axes.fill_between(edges[1:], np.min(curves, axis=0), np.max(curves, axis=0), color=color, alpha=0.2, lw=0)
    axes.set(xlabel="steps", ylabel="return in training")
    axes.locator_params(axis="x", nbins=5)


def chart(methods: Methods) -> bytes:
    figure = Figure(figsize=(11, 3.4 + 0.2 * np.ceil(len(methods) / _columns(methods))), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    draw_scores(left, methods)
    draw_curves(right, methods)
    png = io.BytesIO()
    figure.savefig(png, dpi=100, format="png")
    return png.getvalue()


def overview(methods: Methods) -> Figure:
    """One frame of each split above the scores on it."""
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    top, bottom = figure.subplots(2, 1, height_ratios=(2.2, 3))
    frames = [run.folder / f"{RESULTS}.png" for runs in methods.values() for run in runs]
    for path in [path for path in frames if path.is_file()][:1]:
        top.imshow(imread(path))
    top.axis("off")
    draw_scores(bottom, methods)
    return figure
