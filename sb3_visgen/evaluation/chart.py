"""The one chart of returns and success rates: for each split, a bar for each agent or method."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_visgen.evaluation.statistics import Interval
from sb3_visgen.evaluation.tables import with_interval

# Of the space between two splits
_GROUP_THICKNESS = 0.8
_LEGEND_CHARACTERS = 85
_LABEL_BOX = {"color": "white", "pad": 0.5}  # It hides the dotted line.


@dataclass(frozen=True)
class Score:
    """
    One bar.

    :param interval: The 95% interval of the mean, if there is one
    :param runs: The mean of each run, if the bar is a mean over several. They are drawn as dots.
    """

    mean: float
    interval: Interval | None = None
    runs: Sequence[float] = ()


# By agent, and then by split. An agent may lack some splits.
Scores = Mapping[str, Mapping[str, Score]]


def agent_colors(count: int) -> list[Any]:
    """Matplotlib's own cycle starts again after ten."""
    if count <= 10:
        return [f"C{index}" for index in range(count)]
    return list(colormaps["turbo"](np.linspace(0.03, 0.97, count)))


def chart_height(scores: Scores) -> float:
    """In inches, with room for the legend."""
    legend_rows = np.ceil(len(scores) / _legend_columns(scores))
    return 0.9 + 0.2 * legend_rows + max(0.55, 0.25 * len(scores)) * len(_splits(scores))


def _bars(axes: Axes, scores: Scores, splits: list[str], percent: bool = False) -> list[Any]:
    """The first split is at the top, at a height of 0, and the next at 1. It returns each agent's bars."""
    handles, thickness = [], _GROUP_THICKNESS / len(scores)
    for index, (by_split, color) in enumerate(zip(scores.values(), agent_colors(len(scores)), strict=True)):
        offset = (index + 0.5) * thickness - _GROUP_THICKNESS / 2
        heights = [splits.index(split) + offset for split in by_split]
        handles.append(axes.barh(heights, [score.mean for score in by_split.values()], thickness, color=color))
        for height, score in zip(heights, by_split.values(), strict=True):
            _annotate(axes, height, score, percent)
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    return handles


def draw_bars(axes: Axes, scores: Scores) -> None:
    splits = _splits(scores)
    handles = _bars(axes, scores, splits)
    has_intervals = any(score.interval for by_split in scores.values() for score in by_split.values())
    axes.set_xlabel("mean return, with its 95% interval" if has_intervals else "mean return")
    axes.set(xmargin=0.1, ylim=(len(splits) - 0.5, -0.5))
    axes.set_yticks(range(len(splits)), [str(split) for split in splits], parse_math=False)
    if any(scores):  # One agent alone has the empty name.
        _add_legend(axes, handles, scores)


def pictured_chart(scores: Scores, successes: Scores, stills: Sequence[np.ndarray | None], reference: float) -> Figure:
    """
    The bars beside a frame of each split.

    :param successes: The success rates, which get a panel of their own if there are any
    :param reference: The return at which to draw a dotted line
    """
    width, ratios = (11.5, (1, 10, 6)) if any(successes.values()) else (8, (1, 10))
    figure = Figure(figsize=(width, chart_height(scores)), layout="constrained")
    pictures, bars, *others = figure.subplots(1, len(ratios), sharey=True, width_ratios=ratios)
    for rates in others:
        _bars(rates, successes, _splits(scores), percent=True)
        rates.set(xlabel="success rate, with its 95% interval", xlim=(0, 1.12))
        rates.set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])
    draw_bars(bars, scores)
    bars.axvline(reference, color="grey", linestyle=":", zorder=0)
    for row, frame in enumerate(stills):
        if frame is not None:
            inset = pictures.inset_axes((0, row - 0.45, 1, 0.9), transform=pictures.get_yaxis_transform())
            inset.imshow(frame)
            inset.axis("off")
    pictures.set(frame_on=False, xticks=[])
    pictures.tick_params(left=False)
    for label in pictures.get_yticklabels():
        label.set_parse_math(False)
    return figure


def to_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()


def _splits(scores: Scores) -> list[str]:
    return list(dict.fromkeys(split for by_split in scores.values() for split in by_split))


def _annotate(axes: Axes, height: float, score: Score, percent: bool) -> None:
    """Draw a bar's interval and runs, and write its mean beyond them."""
    if score.interval is not None:
        axes.plot(score.interval, [height, height], color="black", linewidth=1)
    if score.runs:
        axes.plot(score.runs, [height] * len(score.runs), "k.", markersize=3)
    drawn = [score.mean, *(score.interval or ()), *score.runs]
    end, gap, side = (max(drawn), 3, "left") if score.mean >= 0 else (min(drawn), -3, "right")
    style: dict[str, Any] = {"ha": side, "va": "center", "fontsize": 8, "bbox": _LABEL_BOX}
    axes.annotate(with_interval(score.mean, percent=percent), (end, height), (gap, 0), textcoords="offset points", **style)


def _legend_columns(scores: Scores) -> int:
    """As many as fit above the bars."""
    widest = max(len(str(agent)) for agent in scores) + 7
    return max(min(len(scores), 4, _LEGEND_CHARACTERS // widest), 1)


def _add_legend(axes: Axes, handles: list[Any], scores: Scores) -> None:
    # Matplotlib would read a name with dollar signs as a formula, and drop one that starts with an underscore.
    labels = [f" {agent}" for agent in scores]
    columns = _legend_columns(scores)
    legend = axes.legend(handles, labels, fontsize=9, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
