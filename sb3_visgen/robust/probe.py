"""Try a module or a function on a batch before the work begins."""

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.observations.entries import from_entries, space_entries
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.outputs import Context

# No image has so many channels by chance, so an agent that takes the batch for one observation fails.
_N_ROWS = 5


def _blank_batch(space: spaces.Space, device: th.device) -> th.Tensor:
    blank = np.zeros(space.shape or ())
    if isinstance(space, spaces.Box):
        blank = blank.clip(space.low, space.high)
    return th.tensor(np.stack([blank] * _N_ROWS), dtype=th.float32, device=device)


@th.enable_grad()
def probe_gradient(agent: Agent, spec: ObservationSpec, name: str) -> bool:
    """
    Whether the agent's answer can be differentiated by its images. It raises if the agent cannot take such observations.

    :param name: What to call the agent in that error
    """
    entries = {key: _blank_batch(entry, agent.device) for key, entry in space_entries(spec.space).items()}
    images = [entries[key].requires_grad_() for key in spec.images]
    try:
        outputs = agent.outputs(from_entries(entries, {} if isinstance(spec.space, spaces.Dict) else None), Context())
    except Exception as error:  # The user's code raises any type.
        shapes = ", ".join(f"{key!r} of shape {tuple(entry.shape)}" for key, entry in entries.items())
        raise ValueError(
            f"The {name} fails on a batch of {_N_ROWS} observations, {shapes}: {error}\n"
            "It is called with one argument, a batch in the layout and scale of the frames."
        ) from error
    answer = outputs.log_probs if outputs.action is None else outputs.action
    if answer is None or not answer.requires_grad or not images:
        return False
    return any(gradient is not None for gradient in th.autograd.grad(answer.sum(), images, allow_unused=True))
