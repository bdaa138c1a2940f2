"""Analyses that follow the gradient of a decision: where the agent looks, and how easily it is misled."""

from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium.spaces import Box
from scipy.special import entr
from stable_baselines3.common.type_aliases import PolicyPredictor
from torch import nn
from typing_extensions import Unpack

from sb3_visgen.adapters.policies import adapt
from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.checks import as_number
from sb3_visgen.evaluation.analysis.decision import as_batch
from sb3_visgen.evaluation.matching import unwrap_model
from sb3_visgen.evaluation.playing import hook_every_module, policy_of
from sb3_visgen.observations.entries import from_entries, space_entries, to_entries
from sb3_visgen.observations.options import Layout, check_layout
from sb3_visgen.patching import eval_mode


def grad_cam(model: PolicyPredictor, observations: Any, min_size: int = 1) -> np.ndarray:
    """
    Grad-CAM maps of the preferred action.

    They are of the last feature map, of the last camera if there are several. A map with no positive
    evidence is uniform. A recurrent policy starts from an empty state.

    :param model: An algorithm or policy with a convolutional extractor
    :param observations: A batch, as ``predict`` takes it
    :param min_size: Use the last feature map that has at least this many rows and columns
    :return: Maps of shape (batch, rows, columns), each summing to 1
    """
    policy = policy_of(model)
    maps: list[th.Tensor] = []

    def keep(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, th.Tensor) and output.dim() == 4 and min(output.shape[2:]) >= min_size:
            maps[:] = [output]

    with th.enable_grad(), hook_every_module(policy, keep):
        score = adapt(policy).decide(as_batch(policy, observations)).confidence
        if not maps:
            raise ValueError(f"The policy has no feature map of {min_size}x{min_size} or more.")
        (gradient,) = th.autograd.grad(score.sum(), maps[0])
    cams = (gradient.mean((2, 3), keepdim=True) * maps[0].detach()).sum(1).relu().cpu().double()
    cams = th.where(cams.sum((1, 2), keepdim=True) > 0, cams, 1.0)
    return (cams / cams.sum((1, 2), keepdim=True)).numpy()


def map_entropy(maps: np.ndarray) -> float:
    """The mean entropy, in nats, of (batch, rows, columns) maps taken as distributions. Lower is more focused."""
    return float(entr(maps / maps.sum((1, 2), keepdims=True)).sum((1, 2)).mean())


class FGSMPredictor:
    """
    A model under the fast gradient sign attack on its preferred action (Lee et al. 2020, Appendix B).

    It has SB3's ``predict``.

    :param model: An algorithm, a policy, or a feed-forward ``MonteCarloPredictor``, which is attacked through its clean policy
    :param epsilon: Size of the change, as a share of the range from black to white. Only colours are attacked. Where
        there are none, it is a share of the range of the other images, or else in the units of the observation.
    :param layout: The options that describe the observation, as in ``VisGenExtractor``
    """

    def __init__(self, model: PolicyPredictor, epsilon: float = 0.01, **layout: Unpack[Layout]) -> None:
        self.model = model
        self.epsilon = as_number("epsilon", epsilon)
        self._layout = check_layout(layout)

    @cached_property
    def _scales(self) -> dict[str, Any]:
        """What an ``epsilon`` of 1 means for each value of the entries that are attacked."""
        observed = model_spec(unwrap_model(self.model), self._layout)
        scales: dict[str, Any] = {}
        if observed.color_images:
            for key, image in observed.color_images.items():
                black, white = image.black_and_white() or (0.0, 1.0)
                planes = image.is_color().expand(-1, image.height, image.width)
                scales[key] = (white - black) * image.from_planes(planes[None].float())[0].numpy()
        elif observed.images:
            for key, image in observed.images.items():
                box = image.space
                scales[key] = box.high.astype(np.float32) - box.low if box.is_bounded() else 1.0
        else:
            scales = {key: 1.0 for key, entry in space_entries(observed.space).items() if isinstance(entry, Box)}
        return scales

    def perturb(self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None) -> Any:
        """A batch of attacked observations, as floats in the units and bounds of the model's space."""
        policy = policy_of(self.model)
        batch = as_batch(policy, observation)
        entries = to_entries(batch)
        spaces: dict[str, Any] = space_entries(policy.observation_space)
        with th.enable_grad(), eval_mode(policy):
            confidence = adapt(policy).decide(batch, state=state, starts=episode_start).confidence
            gradients = th.autograd.grad(confidence.sum(), [entries[key] for key in self._scales], materialize_grads=True)
        attacked = {key: value.detach().cpu().numpy() for key, value in entries.items()}
        for (key, scale), gradient in zip(self._scales.items(), gradients, strict=True):
            low, high = spaces[key].low.astype(np.float32), spaces[key].high.astype(np.float32)
            moved = attacked[key] - self.epsilon * scale * gradient.sign().cpu().numpy()
            # Values that lie outside the bounds already stay where they are.
            attacked[key] = moved.clip(np.minimum(low, attacked[key]), np.maximum(high, attacked[key]))
        return from_entries(attacked, batch)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False, **kwargs: Any
    ) -> tuple[np.ndarray, Any]:
        attacked = self.perturb(observation, state, episode_start)
        actions, state = self.model.predict(attacked, state, episode_start, deterministic, **kwargs)
        return (actions if policy_of(self.model).is_vectorized_observation(observation) else actions[0]), state
