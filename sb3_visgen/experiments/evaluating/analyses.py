"""Run every analysis on one agent."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.envs.shift import EnvSource
from sb3_visgen.evaluation import analysis, evaluate_generalization
from sb3_visgen.experiments.evaluating.analysis_figure import draw_analyses
from sb3_visgen.layers.random import random_layers
from sb3_visgen.observations.entries import take_rows, to_entries

_MAX_LOOKS = 6
_MAX_MC_EPISODES = 30


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None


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
    parts = to_entries(next(iter(looks.values()))).values()
    keys = [b"".join(part.tobytes() for part in row) for row in zip(*parts, strict=True)]
    firsts = [index for index, key in enumerate(keys) if keys.index(key) == index]
    return {name: take_rows(observations, firsts) for name, observations in looks.items()}


def analyse(
    model: Any,
    sources: Mapping[str, EnvSource],
    single: Mapping[str, EnvSource],
    n_episodes: int,
    layout: Mapping[str, Any] | None = None,
    **common: Any,
) -> tuple[dict[str, Any], Figure]:
    """
    Return the numbers and their figure. The cycle-consistencies are means over the unseen looks, or their pairs.

    :param sources: The splits, for playing many episodes
    :param single: The same with one env each
    :param layout: The options that describe the observation
    """
    looks = _distinct_states(_looks(model, single, common["seed"], common["vec_normalize"]))
    features = {name: analysis.hidden_features(model, observations) for name, observations in looks.items()}
    maps = {name: analysis.grad_cam(model, observations, min_size=4) for name, observations in looks.items()}
    seen_features, *unseen_features = features.values()
    seen_entropy, *unseen_entropies = map(analysis.map_entropy, maps.values())
    pairs = itertools.combinations(unseen_features, 2)
    attacker = analysis.FGSMPredictor(model, **(layout or {}))
    attacked = evaluate_generalization(attacker, {"train": sources["train"]}, n_episodes, video_length=0, **common)
    numbers: dict[str, Any] = {
        "format": 1,
        "entropy_seen": seen_entropy,
        "entropy_unseen": _mean(unseen_entropies),
        "cycle_2way": _mean([analysis.cycle_consistency(seen_features, other) for other in unseen_features]),
        "cycle_3way": _mean([analysis.cycle_consistency(seen_features, *pair) for pair in pairs]),
        "fgsm_return": attacked["train"].mean,
    }
    if random_layers(model.policy):
        curve = analysis.monte_carlo_curve(model, sources, n_eval_episodes=min(n_episodes, _MAX_MC_EPISODES), **common)
        numbers["monte_carlo"] = {n: {name: split.mean for name, split in result.items()} for n, result in curve.items()}

    stride = math.ceil(len(looks) / _MAX_LOOKS)
    shown = {name: looks[name] for name in list(looks)[::stride]}
    points = analysis.tsne({name: features[name] for name in shown})
    *_, last_camera = model_spec(model, layout).images.values()
    return numbers, draw_analyses(last_camera, shown, maps, points, numbers.get("monte_carlo", {}))
