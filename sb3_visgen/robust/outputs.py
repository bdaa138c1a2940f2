"""What an agent says about a batch, in terms by which any two agents can be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch as th
from torch.distributions import Distribution

_ANSWERS = ("action", "log_probs", "q")
_CIRCUMSTANCES = ("starts", "memory", "action_masks", "probes")


@dataclass(frozen=True)
class Context:
    """
    What an agent may need beside the observations. Most need none of it.

    :param starts: 1 in the rows that begin an episode
    :param memory: A recurrent agent's state before each row. Only that of the first row of each window is read.
    :param action_masks: The actions that are allowed in each row
    :param probes: Actions for critics to value, as (rows, probes, actions)
    :param window: The rows are runs of so many successive steps, one run after another.
    """

    starts: th.Tensor | None = None
    memory: th.Tensor | None = None
    action_masks: th.Tensor | None = None
    probes: th.Tensor | None = None
    window: int = 1


@dataclass(frozen=True)
class Outputs:
    """
    What an agent says about a batch, with a row for each observation. It gives one of the first four.

    :param action: A continuous action, before any clipping
    :param log_probs: The log-probability of each discrete action
    :param q: The value of each discrete action
    :param distributions: A distribution for each part of the action
    :param estimates: Anything else that should not depend on the look of an image, such as a state's value, by name
    :param context: The context in which it would say the same again
    :param next_memory: A recurrent agent's state after each window
    """

    action: th.Tensor | None = None
    log_probs: th.Tensor | None = None
    q: th.Tensor | None = None
    distributions: Sequence[Distribution] | None = None
    estimates: Mapping[str, th.Tensor] = field(default_factory=dict)
    context: Context = Context()
    next_memory: th.Tensor | None = None


def to_columns(outputs: Outputs) -> dict[str, th.Tensor]:
    """Its tensors by name, as a dataset stores them."""
    columns = {name: getattr(outputs, name) for name in _ANSWERS}
    columns |= {name: getattr(outputs.context, name) for name in _CIRCUMSTANCES}
    return {name: column for name, column in columns.items() if column is not None} | dict(outputs.estimates)


def from_columns(columns: Mapping[str, th.Tensor], window: int = 1) -> Outputs:
    """The inverse of :func:`to_columns`."""
    rest = dict(columns)
    starts, memory, action_masks, probes = (rest.pop(name, None) for name in _CIRCUMSTANCES)
    action, log_probs, q = (rest.pop(name, None) for name in _ANSWERS)
    return Outputs(action, log_probs, q, estimates=rest, context=Context(starts, memory, action_masks, probes, window))
