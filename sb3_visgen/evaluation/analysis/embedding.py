"""Analyses of hidden features: does the agent see the same state under another look?"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from scipy.spatial.distance import cdist
from stable_baselines3.common.type_aliases import PolicyPredictor
from torch import nn
from typing_extensions import Unpack

from sb3_visgen.adapters.policies import adapt
from sb3_visgen.adapters.specs import inherited_layout
from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.checks import as_count
from sb3_visgen.evaluation.analysis.decision import as_batch
from sb3_visgen.evaluation.matching import unwrap_model
from sb3_visgen.evaluation.playing import Step, hook_every_module, open_matching_env, play, policy_of, preserve_training_state
from sb3_visgen.evaluation.sources import Envs, env_sources
from sb3_visgen.observations.entries import from_entries, to_entries
from sb3_visgen.observations.options import Layout


class _Recording:
    """Plays the actions of earlier steps."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = iter(steps)

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, None]:
        return next(self._steps).actions, None


def _outcomes(steps: list[Step]) -> list[tuple[Any, ...]]:
    return [(step.rewards[0], step.dones[0], step.infos[0].get("level_seed")) for step in steps]


def replay(
    model: PolicyPredictor,
    envs: Envs,
    n_steps: int = 100,
    seed: int = 1_000_000,
    vec_normalize: Normalization = None,
    **layout: Unpack[Layout],
) -> dict[str, Any]:
    """
    Let the model act in the first env, and repeat its actions under each other look.

    :param model: Anything with SB3's ``predict``
    :param envs: As in ``evaluate_generalization``
    :param n_steps: Length of the action sequence, which may span episodes
    :param seed: Seed of the first episode
    :param vec_normalize: As in ``evaluate_generalization``
    :param layout: As in ``evaluate_generalization``
    :return: A batch of ``n_steps`` observations for each look. Splits in which the actions give other rewards or
        levels are left out, as they do not show the same states.
    """
    looks, first = {}, None
    for name, source in env_sources(envs, layout=inherited_layout(unwrap_model(model), layout)).items():
        with preserve_training_state(model, seed), open_matching_env(source, model, vec_normalize) as venv:
            actor = model if first is None else _Recording(first)
            steps = list(itertools.islice(play(actor, venv, seed, deterministic=True), as_count("n_steps", n_steps)))
        first = first or steps
        if _outcomes(steps) == _outcomes(first):
            rows = [to_entries(step.observations) for step in steps]
            of_first_env = {key: np.stack([row[key][0] for row in rows]) for key in rows[0]}
            looks[name] = from_entries(of_first_env, steps[0].observations)
    return looks


def hidden_features(model: PolicyPredictor, observations: Any) -> np.ndarray:
    """
    The output of the policy's penultimate layer for a batch. A recurrent policy starts each row from an empty state.

    :param model: An algorithm or a policy
    :param observations: A batch, as ``predict`` takes it, such as one from :func:`replay`
    :return: Features of shape (batch, features)
    """
    policy = policy_of(model)
    features: list[th.Tensor] = []

    def keep(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(module, nn.Linear):
            features[:] = inputs

    with th.no_grad(), hook_every_module(policy, keep):
        adapt(policy).decide(as_batch(policy, observations))
    return features[0].detach().cpu().numpy()


def cycle_consistency(seen: np.ndarray, *others: np.ndarray) -> float:
    """
    The share of steps that come back to within one step of themselves through nearest neighbours (Aytar et al. 2018).

    :param seen: Features of one trajectory, of shape (steps, features). A state that comes again cannot return to itself.
    :param others: One more trajectory for the two-way measure. With two, a step must return along both three-way paths.
    :return: That share, from 0 to 1
    """
    if len(others) not in (1, 2):
        raise ValueError(f"Cycle-consistency compares two or three trajectories, got {1 + len(others)}.")
    start = np.arange(len(seen))
    consistent = np.ones(len(seen), dtype=bool)
    for route in itertools.permutations(others):
        rows = start
        for here, there in itertools.pairwise([seen, *route, seen]):
            rows = cdist(here[rows], there).argmin(1)
        consistent &= np.abs(rows - start) <= 1
    return float(consistent.mean())


def tsne(features: Mapping[str, np.ndarray], seed: int = 0) -> dict[str, np.ndarray]:
    """
    Embed the features of several looks in one plane.

    :param features: For each look, features of shape (steps, features)
    :param seed: Seed of the embedding
    :return: For each look, points of shape (steps, 2)
    """
    from sklearn.manifold import TSNE

    joined = np.concatenate(list(features.values()))
    points = TSNE(perplexity=min(30.0, (len(joined) - 1) / 3), init="random", random_state=seed).fit_transform(joined)
    ends = np.cumsum([len(part) for part in features.values()])
    return dict(zip(features, np.split(points, ends[:-1]), strict=True))
