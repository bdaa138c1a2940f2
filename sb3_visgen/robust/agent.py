"""What training needs of an agent, whatever it is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import torch as th
from gymnasium import spaces
from torch import nn

from sb3_visgen.observations.entries import space_shapes, with_entries
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.copying import detached_copy
from sb3_visgen.robust.front_end import FrontEnd, FrontEndSite, WithFrontEnd
from sb3_visgen.robust.outputs import Context, Outputs
from sb3_visgen.robust.repair import REPAIR_VERSION
from sb3_visgen.robust.seen_sample import read_seen, with_seen_of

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
    # Whether its outputs can be differentiated by its images. If not, a front end learns from pixels alone.
    has_gradient = True
    # The front end that training is to change
    front_end: FrontEndSite | None = None
    # What holds it behind a front end
    wrapper_class = WithFrontEnd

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

    @property
    def known_spec(self) -> ObservationSpec | None:
        """What the model observes, if it knows. Recordings are then brought to that, and else they decide."""
        return None

    @property
    def seen(self) -> Any:
        """Some of the observations on which its front end was trained, as a source gives them, or None."""
        return read_seen(self.model)

    def connect(self, spec: ObservationSpec) -> None:  # noqa: B027
        """Learn what it is going to observe, before it gets a batch."""

    def clone(self) -> "Agent":
        """An agent around a copy of the model, which training may change."""
        return type(self)(detached_copy(self.model))

    def action_bounds(self) -> tuple[th.Tensor, th.Tensor] | None:
        """The middle and half the width of the range of its continuous actions, if it knows them."""
        return None

    def in_precision(self, dtype: th.dtype) -> AbstractContextManager[Any]:
        """A block in which it may compute in that precision, wherever that is safe."""
        return nullcontext()

    def check_trainable(self) -> None:
        """Raise unless its own weights can be trained."""
        if not self.has_gradient:
            raise ValueError(
                "`front_end=False` trains the agent's own weights, but its output has no gradient, as that of a function, an "
                "ONNX file or an argmax has none. Use a front end, or pass a module that returns the scores of its actions."
            )
        if not any(weights.requires_grad for weights in self.network.parameters()):
            raise ValueError("`front_end=False` trains the agent's own weights, but it has no parameters. Use a front end.")

    def takes_front_end(self, spec: ObservationSpec) -> bool:
        """Whether :meth:`with_front_end` can give a model that is saved and loaded as this one is."""
        return True

    def with_front_end(self, spec: ObservationSpec, align: bool, version: int = REPAIR_VERSION) -> "Agent":
        """The same agent behind a new front end. This one may be changed to that end."""
        seen = seen_spec(spec)
        model = self.wrapper_class(FrontEnd(seen.color_images, align, version).to(self.device), self.model, seen)
        behind = _BehindFrontEnd(model, self)
        behind.front_end = behind.find_front_end()
        return behind

    def find_front_end(self) -> FrontEndSite | None:
        """The front end that the model has, whether or not it is being trained."""
        return None

    def finish(self) -> None:
        """Leave the model fit for use, once its weights have been trained."""
        self.network.zero_grad()
        leave_training_mode(self.network)


def leave_training_mode(network: nn.Module) -> None:
    """As ``eval``, which the modules of ``torch.export`` refuse."""
    for module in network.modules():
        module.training = False


def seen_spec(spec: ObservationSpec) -> ObservationSpec:
    """The same observations in the agent's units, in which standardised entries are floats within their cut-off."""
    boxes = {key: spaces.Box(-terms.clip, terms.clip, terms.mean.shape) for key, terms in spec.standardized.items()}
    images = {key: replace(spec.images[key], space=box, value_range=None) for key, box in boxes.items() if key in spec.images}
    return ObservationSpec(with_entries(spec.space, boxes), spec.images | images)


def register_agent(model_class: type) -> Callable[[AgentClass], AgentClass]:
    """A decorator that makes a subclass of :class:`Agent` the adapter of ``model_class`` and of its subclasses."""

    def register(adapter: AgentClass) -> AgentClass:
        _ADAPTERS[model_class] = adapter
        return adapter

    return register


def as_agent(model: Any) -> Agent:
    """The model in the adapter that was registered for the nearest of its classes."""
    return _ADAPTERS[next(kind for kind in type(model).__mro__ if kind in _ADAPTERS)](model)


@register_agent(WithFrontEnd)
class _BehindFrontEnd(Agent):
    """:param agent: The adapter of the model behind the front end, if that has one already"""

    def __init__(self, model: WithFrontEnd, agent: Agent | None = None) -> None:
        if agent is None:
            agent = as_agent(model.agent).clone()
            model = with_seen_of(model, type(model)(detached_copy(model.front_end), agent.model, model.spec))
        super().__init__(model)
        self._agent, self._network = agent, nn.ModuleList([model.front_end, agent.network])
        self.window, self.squashes_actions, self.has_gradient = agent.window, agent.squashes_actions, agent.has_gradient

    def outputs(self, observations: Any, context: Context) -> Outputs:
        return self._agent.outputs(self.model.front_end(observations), context)

    @property
    def network(self) -> nn.Module:
        return self._network

    @property
    def known_spec(self) -> ObservationSpec:
        return self.model.spec

    def connect(self, spec: ObservationSpec) -> None:
        if space_shapes(spec.space) != space_shapes(self.known_spec.space):
            raise ValueError(
                f"The agent's front end takes {space_shapes(self.known_spec.space)}, but the frames are "
                f"{space_shapes(spec.space)}."
            )
        self._agent.connect(spec)
        self.has_gradient = self._agent.has_gradient

    def clone(self) -> Agent:
        return _BehindFrontEnd(self.model)

    def action_bounds(self) -> tuple[th.Tensor, th.Tensor] | None:
        return self._agent.action_bounds()

    def in_precision(self, dtype: th.dtype) -> AbstractContextManager[Any]:
        return self._agent.in_precision(dtype)

    def with_front_end(self, spec: ObservationSpec, align: bool, version: int = REPAIR_VERSION) -> Agent:
        """The new front end takes the place of the old one, and starts from its weights."""
        old = self.model.front_end
        behind = self._agent.with_front_end(spec, align or self.find_front_end().aligns, old.version)
        behind.model.front_end.load_state_dict(old.state_dict(), strict=False)
        return behind

    def find_front_end(self) -> FrontEndSite:
        front_end = self.model.front_end
        return FrontEndSite(dict(zip(front_end.image_keys, front_end.repairs, strict=True)))

    def finish(self) -> None:
        self._agent.finish()
        self.model.agent = self._agent.model
        self.model.front_end.zero_grad()
        leave_training_mode(self.model)
