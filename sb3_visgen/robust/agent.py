"""What training needs of an agent, whatever it is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch as th
from torch import nn

from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.copying import detached_copy
from sb3_visgen.robust.front_end import FrontEnd, FrontEndSite, WithFrontEnd
from sb3_visgen.robust.outputs import Context, Outputs

AgentClass = TypeVar("AgentClass", bound="type[Agent]")

_ADAPTERS: dict[type, type["Agent"]] = {}


class Agent(ABC):
    """
    Adapts a kind of model to ``robustify``. A subclass writes :meth:`outputs`, and ``network`` if the model is no module.

    :param model: What the user has passed
    """

    # The successive steps that a sample must have, if it has a memory
    window = 1
    # Whether its continuous actions cannot leave their bounds
    squashes_actions = False
    # Whether a gradient passes from its outputs to its observations
    has_gradient = True
    front_end: FrontEndSite | None = None

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def outputs(self, observations: Any, context: Context) -> Outputs:
        """
        What the model says about a batch.

        :param observations: A tensor or a dict of them, in the layout and scale of the frames. Images may be bytes or floats.
        :param context: Anything else that it needs, such as its memory
        """

    @property
    def network(self) -> nn.Module:
        """The module that holds the model's weights."""
        return self.model

    @property
    def device(self) -> th.device:
        return next(self.network.parameters(), th.empty(0)).device

    def clone(self) -> "Agent":
        """An agent around a copy of the model, which training may change."""
        return type(self)(detached_copy(self.model))

    def action_bounds(self) -> tuple[th.Tensor, th.Tensor] | None:
        """The middle and half the width of the range of its continuous actions, if it knows them."""
        return None

    def in_precision(self, dtype: th.dtype) -> AbstractContextManager[Any]:
        """A block in which it may compute in that precision, wherever that is safe."""
        return nullcontext()

    def with_front_end(self, spec: ObservationSpec, align: bool) -> "Agent":
        """The same agent behind a new front end. This one may be changed to that end."""
        return _BehindFrontEnd(self, FrontEnd(spec.color_images, align).to(self.device))

    def finish(self) -> None:
        """Leave the model fit for use, once its weights have been trained."""
        self.network.zero_grad()
        self.network.eval()


class _BehindFrontEnd(Agent):
    def __init__(self, agent: Agent, front_end: FrontEnd) -> None:
        super().__init__(WithFrontEnd(front_end, agent.model))
        self._agent, self._network = agent, nn.ModuleList([front_end, agent.network])
        self.window, self.squashes_actions = agent.window, agent.squashes_actions
        self.front_end = FrontEndSite(dict(zip(front_end.image_keys, front_end.repairs, strict=True)))

    def outputs(self, observations: Any, context: Context) -> Outputs:
        return self._agent.outputs(self.model.front_end(observations), context)

    @property
    def network(self) -> nn.Module:
        return self._network

    def action_bounds(self) -> tuple[th.Tensor, th.Tensor] | None:
        return self._agent.action_bounds()

    def finish(self) -> None:
        self._agent.finish()
        super().finish()
        self.model.eval()


def register_agent(model_class: type) -> Callable[[AgentClass], AgentClass]:
    """A decorator that makes a subclass of :class:`Agent` the adapter of ``model_class`` and of its subclasses."""

    def register(adapter: AgentClass) -> AgentClass:
        _ADAPTERS[model_class] = adapter
        return adapter

    return register


def as_agent(model: Any) -> Agent:
    """The model in the adapter that was registered for the nearest of its classes."""
    for kind in type(model).__mro__:
        if kind in _ADAPTERS:
            return _ADAPTERS[kind](model)
    raise ValueError(
        f"Expected an SB3 algorithm or policy, or a torch.nn.Module, but got a {type(model).__name__}. "
        "Load a model file with its algorithm's `load`. For another kind of agent, see docs/extending.md."
    )
