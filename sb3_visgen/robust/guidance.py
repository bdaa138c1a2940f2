"""What a frozen policy says about repaired frames: how far they take it from what it sees in the clean ones."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch as th
from torch import nn

from sb3_visgen.observations.entries import count_rows
from sb3_visgen.patching import frozen
from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.loss import ImitationLoss, mean_root
from sb3_visgen.robust.outputs import Context, Outputs

# Beside the error of the pixels. With more, a front end paints what suits the policy in place of what is there.
_FEATURE_WEIGHT, _ACTION_WEIGHT = 0.3, 0.06
# Squared errors below these hardly matter.
_FEATURE_FLOOR, _ACTION_FLOOR = 1e-3, 1e-2


def _widest_layers(network: nn.Module, site: FrontEndSite) -> list[nn.Linear]:
    """The policy's linear layers with the most inputs. Those are usually the maps of its last convolution."""
    of_front_end = {module for repair in site.all_repairs() for module in repair.modules()}
    layers = [module for module in network.modules() if isinstance(module, nn.Linear) and module not in of_front_end]
    widest = max((layer.in_features for layer in layers), default=0)
    return [layer for layer in layers if layer.in_features == widest]


class Guidance:
    """
    Compares the policy's actions, and its features if it has a linear layer that takes them.

    An action is a few numbers, whose gradient is mostly noise. The features tell of every pixel that the policy looks at.

    :param loss: It compares the actions
    :param dtype: The precision in which the policy computes
    :param usual: Clean observations, on which the spread of the features is measured
    """

    def __init__(self, agent: Agent, loss: ImitationLoss, dtype: th.dtype, usual: Any, context: Context) -> None:
        assert agent.front_end is not None
        self._agent, self._site, self._loss, self._dtype = agent, agent.front_end, loss, dtype
        self._layers = _widest_layers(agent.network, self._site)
        with th.no_grad():
            _, features = self._read(self._site.bypassed(), usual, context)
        self._variances = [x.var(0, correction=0).mean() + 0.01 * x.square().mean() + 1e-8 for x in features]

    def __call__(self, clean: Any, context: Context, repaired: Mapping[str, th.Tensor]) -> th.Tensor:
        """:param repaired: What the front end gives for each image of the observations, once they have been changed"""
        with th.no_grad():
            wanted, wanted_features = self._read(self._site.bypassed(), clean, context)
        outputs, features = self._read(self._site.showing(repaired), clean, context)
        loss = _ACTION_WEIGHT * mean_root(self._loss.disagreement(wanted, outputs), _ACTION_FLOOR)
        for x, target, variance in zip(features, wanted_features, self._variances, strict=False):
            errors = (x - target).square().mean(1) / variance
            loss = loss + _FEATURE_WEIGHT / len(features) * mean_root(errors, _FEATURE_FLOOR)
        return loss

    def _read(self, frames: AbstractContextManager[None], clean: Any, context: Context) -> tuple[Outputs, list[th.Tensor]]:
        """The policy's outputs and features while it is shown those frames. Its weights get no gradient."""
        inputs: list[th.Tensor] = []
        with frames, self._agent.in_precision(self._dtype), frozen(self._agent.network.parameters()), ExitStack() as stack:
            for layer in self._layers:
                stack.enter_context(layer.register_forward_pre_hook(lambda _, args: inputs.extend(args)))
            outputs = self._agent.outputs(clean, context)
        n_rows = count_rows(clean)
        return outputs, [x.float().reshape(n_rows if len(x) % n_rows == 0 else 1, -1) for x in inputs]
