"""A plain PyTorch module as an agent."""

from contextlib import AbstractContextManager
from typing import Any

import torch as th
from torch import nn

from sb3_visgen.observations.entries import count_rows, map_entries
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.agent import Agent, leave_training_mode, register_agent
from sb3_visgen.robust.copying import detached_copy
from sb3_visgen.robust.outputs import Context, Outputs
from sb3_visgen.robust.precision import computing_in
from sb3_visgen.robust.probe import probe_gradient
from sb3_visgen.robust.results import read_result


def copy_for_acting(module: nn.Module) -> Any:
    """A copy in eval mode."""
    try:
        copy = detached_copy(module)
    except TypeError as error:
        raise ValueError(f"Cannot copy this {type(module).__name__}: {error}. Pass a function that calls it.") from error
    leave_training_mode(copy)
    return copy


@register_agent(nn.Module)
class ModuleAgent(Agent):
    """
    The first tensor or distribution that the module returns is its action, or the scores of its discrete actions.

    Only a copy is ever called, as a call may change a module's state even in eval mode.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__(copy_for_acting(model))
        self._original = model
        # A module that is frozen as a whole was frozen for acting. One that is frozen in part says what should not learn.
        if not any(weights.requires_grad for weights in self.model.parameters()):
            for weights in self.model.parameters():
                weights.requires_grad_(weights.is_floating_point())

    def outputs(self, observations: Any, context: Context) -> Outputs:
        # As copies, since a module may scale its input in place.
        floats = map_entries(lambda entry: entry.to(th.float32, copy=True), observations)
        return read_result(self.model(floats), count_rows(observations), self.device)

    def in_precision(self, dtype: th.dtype) -> AbstractContextManager[Any]:
        """Only the convolutions change, as nothing is known of the rest."""
        return computing_in(dtype, [module for module in self.model.modules() if type(module) is nn.Conv2d], self.device)

    def connect(self, spec: ObservationSpec) -> None:
        self.has_gradient = probe_gradient(self, spec, "module")

    def clone(self) -> Agent:
        return type(self)(self._original)

    @th.no_grad()
    def finish(self) -> None:
        """The result has the trained parameters, and all other state as the original has it."""
        trained, self.model = self.model, copy_for_acting(self._original)
        for weights, trained_weights in zip(self.model.parameters(), trained.parameters(), strict=True):
            weights.copy_(trained_weights)
