"""Look inside any SB3 policy while it decides."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from sb3_visgen.common.observations import map_entries
from sb3_visgen.common.temporary import eval_mode


def as_batch(policy: Any, observations: Any) -> Any:
    """Observations as float tensors in their own units, to which gradients can flow."""
    return map_entries(lambda value: value.float().requires_grad_(), policy.obs_to_tensor(observations)[0])


@contextmanager
def hook_every_module(policy: nn.Module, hook: Callable[[nn.Module, Any, Any], None]) -> Iterator[None]:
    """Call ``hook`` after each module of the policy, which is in eval mode meanwhile."""
    with ExitStack() as stack, eval_mode(policy):
        for module in policy.modules():
            stack.enter_context(module.register_forward_hook(hook))
        yield
