"""A plain PyTorch module as an agent."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch as th
from torch import nn
from torch.distributions import Categorical, Distribution

from sb3_visgen.observations.entries import map_entries
from sb3_visgen.robust.agent import Agent, register_agent
from sb3_visgen.robust.outputs import Context, Outputs


def _leaves(result: Any) -> Iterator[th.Tensor | Distribution]:
    if isinstance(result, th.Tensor | Distribution):
        yield result
    elif isinstance(result, Mapping | tuple | list):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from _leaves(part)


@register_agent(nn.Module)
class ModuleAgent(Agent):
    """The first tensor or distribution that the module returns is its action, or the scores of its discrete actions."""

    def outputs(self, observations: Any, context: Context) -> Outputs:
        result = self.model(map_entries(th.Tensor.float, observations))
        first = next(_leaves(result), None)
        if first is None:
            raise ValueError(f"The module must return a tensor or a distribution, but gave a {type(result).__name__}.")
        if isinstance(first, Categorical):
            return Outputs(log_probs=first.logits.flatten(1))
        action = first.mean if isinstance(first, Distribution) else first
        return Outputs(action=action.float().reshape(len(action), -1))
