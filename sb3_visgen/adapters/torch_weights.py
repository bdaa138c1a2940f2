"""Tell SB3's agents from those that only share its interface, such as SBX's, which are written in JAX."""

from typing import Any

from torch import nn


def has_torch_weights(policy: Any) -> bool:
    return isinstance(policy, nn.Module) and next(policy.parameters(), None) is not None


def check_torch_weights(model: Any, user: str) -> None:
    """Refuse an algorithm or a policy whose networks ``user`` cannot look into."""
    if not has_torch_weights(getattr(model, "policy", model)):
        raise ValueError(
            f"{user} needs an agent whose networks are PyTorch's, but this {type(model).__name__} has no PyTorch weights. "
            "Agents of other frameworks, such as SBX's, can only be evaluated."
        )
