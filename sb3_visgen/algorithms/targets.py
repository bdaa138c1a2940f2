"""Moving averages of networks."""

import torch as th
from torch import nn


@th.no_grad()
def update_target(source: nn.Module, target: nn.Module, tau: float) -> None:
    """Move the target's parameters by ``tau`` towards the source's, and copy its running statistics."""
    th._foreach_lerp_(list(target.parameters()), list(source.parameters()), tau)
    for (name, buffer), copy in zip(source.named_buffers(), target.buffers(), strict=True):
        if "running_" in name:
            copy.copy_(buffer)
