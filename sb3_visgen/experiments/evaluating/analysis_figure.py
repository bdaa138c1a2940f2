"""Draw the analyses of one agent."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubFigure

from sb3_visgen.observations.entries import take_rows
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.pictures import picture


def _draw_maps(figure: SubFigure, image: ImageSpec, looks: dict[str, Any], maps: dict[str, np.ndarray]) -> None:
    figure.suptitle("Grad-CAM of the state where the seen map is sharpest")
    step = int(next(iter(maps.values())).max((1, 2)).argmax())
    for axes, (name, observations) in zip(figure.subplots(1, len(looks), squeeze=False)[0], looks.items(), strict=True):
        axes.imshow(picture(take_rows(observations, step), image))
        heat = maps[name][step] / maps[name][step].max()
        layer = np.dstack([np.ones_like(heat), np.ones_like(heat), np.zeros_like(heat), 0.6 * heat])
        axes.imshow(layer, interpolation="bilinear", extent=axes.images[0].get_extent())
        axes.set_title(name, fontsize=9, parse_math=False)
        axes.axis("off")


def draw_analyses(
    image: ImageSpec,
    looks: dict[str, Any],
    maps: dict[str, np.ndarray],
    points: dict[str, np.ndarray],
    monte_carlo: dict[int, dict[str, float]],
) -> Figure:
    """
    :param image: The image of the agent's observation that the maps are of
    :param looks: The observations of each look
    :param maps: Their Grad-CAM maps
    :param points: Their t-SNE embedding
    :param monte_carlo: The return of each split, by number of kernels. It may be empty.
    """
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=(2.3, 3.3))  # type: ignore[misc]
    _draw_maps(top, image, looks, maps)
    left, right = bottom.subplots(1, 2)
    for name, embedded in points.items():
        left.scatter(*embedded.T, s=12, alpha=0.6, label=name)
    left.set(title="t-SNE of one action sequence", xticks=[], yticks=[])
    left.legend(fontsize=8)
    if monte_carlo:
        for name in next(iter(monte_carlo.values())):
            right.plot(list(monte_carlo), [returns[name] for returns in monte_carlo.values()], marker="o", label=name)
        right.set(title="Monte Carlo inference", xscale="log", xlabel="kernels", ylabel="return")
        right.legend(fontsize=8)
    else:
        right.axis("off")
    return figure
