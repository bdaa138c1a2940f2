"""Run every analysis on one agent, and draw them in one figure."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubFigure

from sb3_visgen._files import replacing
from sb3_visgen._pictures import newest_frame
from sb3_visgen.evaluation import analysis, evaluate_generalization
from sb3_visgen.evaluation._playing import EnvSource
from sb3_visgen.randomization._kernels import random_layers

_MAX_LOOKS = 6
_MAX_MC_EPISODES = 30


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _row(batch: Any, index: int | list[int]) -> Any:
    return {key: value[index] for key, value in batch.items()} if isinstance(batch, dict) else batch[index]


def _looks(model: Any, sources: Mapping[str, EnvSource], seed: int, vec_normalize: Any) -> dict[str, Any]:
    """With a single unseen split, further goes at it may show further looks, as on CoinRun-Small."""
    looks = analysis.replay(model, sources, seed=seed, vec_normalize=vec_normalize)
    if len(looks) == 2 and not isinstance(next(iter(looks.values())), dict):
        seen, unseen = looks
        for offset in range(1, _MAX_LOOKS - 1):
            again = analysis.replay(model, sources, seed=seed + offset, vec_normalize=vec_normalize)
            if unseen not in again or not np.array_equal(again[seen], looks[seen]):
                break
            if not any(np.array_equal(again[unseen], known) for known in looks.values()):
                looks[f"{unseen}, look {len(looks)}"] = again[unseen]
    return looks


def _distinct_states(looks: dict[str, Any]) -> dict[str, Any]:
    """Drop steps whose seen observation has come before, as on a fixed level. No features could tell the repeats apart."""
    seen = next(iter(looks.values()))
    parts = seen.values() if isinstance(seen, dict) else [seen]
    keys = [b"".join(part.tobytes() for part in row) for row in zip(*parts, strict=True)]
    firsts = [index for index, key in enumerate(keys) if keys.index(key) == index]
    return {name: _row(observations, firsts) for name, observations in looks.items()}


def _draw_maps(figure: SubFigure, model: Any, looks: dict[str, Any], maps: dict[str, np.ndarray]) -> None:
    figure.suptitle("Grad-CAM of the state where the seen map is sharpest")
    step = int(next(iter(maps.values())).max((1, 2)).argmax())  # Where the seen map is sharpest
    for axes, (name, observations) in zip(figure.subplots(1, len(looks), squeeze=False)[0], looks.items(), strict=True):
        frame: Any = newest_frame(_row(observations, step), model.observation_space, camera=-1)
        axes.imshow(frame)
        heat = maps[name][step] / maps[name][step].max()
        layer = np.dstack([np.ones_like(heat), np.ones_like(heat), np.zeros_like(heat), 0.6 * heat])
        axes.imshow(layer, interpolation="bilinear", extent=axes.images[0].get_extent())
        axes.set_title(name, fontsize=9, parse_math=False)
        axes.axis("off")


def analyse(
    model: Any, sources: Mapping[str, EnvSource], single: Mapping[str, EnvSource], path: Path, n_episodes: int, **common: Any
) -> tuple[dict[str, Any], Path]:
    """
    Return the numbers, and the path of the figure. The cycle-consistencies are means over the unseen looks, or their pairs.

    :param sources: The splits, for playing many episodes
    :param single: The same with one env each
    """
    looks = _distinct_states(_looks(model, single, common["seed"], common["vec_normalize"]))
    features = {name: analysis.hidden_features(model, observations) for name, observations in looks.items()}
    maps = {name: analysis.grad_cam(model, observations, min_size=4) for name, observations in looks.items()}
    seen_features, *unseen_features = features.values()
    seen_entropy, *unseen_entropies = map(analysis.map_entropy, maps.values())
    pairs = itertools.combinations(unseen_features, 2)
    attacked = evaluate_generalization(analysis.FGSMPredictor(model), {"train": sources["train"]}, n_episodes, **common)
    numbers: dict[str, Any] = {
        "format": 1,
        "entropy_seen": seen_entropy,
        "entropy_unseen": _mean(unseen_entropies),
        "cycle_2way": _mean([analysis.cycle_consistency(seen_features, other) for other in unseen_features]),
        "cycle_3way": _mean([analysis.cycle_consistency(seen_features, *pair) for pair in pairs]),
        "fgsm_return": attacked["train"].mean,
    }

    shown = list(looks)[:: -(-len(looks) // _MAX_LOOKS)]
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=(2.3, 3.3))  # type: ignore[misc]
    _draw_maps(top, model, {name: looks[name] for name in shown}, maps)
    left, right = bottom.subplots(1, 2)
    for name, points in analysis.tsne({name: features[name] for name in shown}).items():
        left.scatter(*points.T, s=12, alpha=0.6, label=name)
    left.set(title="t-SNE of one action sequence", xticks=[], yticks=[])
    left.legend(fontsize=8)
    if random_layers(model.policy):
        curve = analysis.monte_carlo_curve(model, sources, n_eval_episodes=min(n_episodes, _MAX_MC_EPISODES), **common)
        numbers["monte_carlo"] = {n: {name: split.mean for name, split in result.items()} for n, result in curve.items()}
        for name in sources:
            right.plot(list(curve), [result[name].mean for result in curve.values()], marker="o", label=name)
        right.set(title="Monte Carlo inference", xscale="log", xlabel="kernels", ylabel="return")
        right.legend(fontsize=8)
    else:
        right.axis("off")
    with replacing(path) as draft:
        figure.savefig(draft, dpi=90)
    return numbers, path
