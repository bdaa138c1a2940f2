"""Copy a live policy, so that exporting cannot change it."""

import copy
from collections.abc import Callable
from typing import Any

import torch as th
from torch import nn
from torch.overrides import TorchFunctionMode


class _DetachedCopies(TorchFunctionMode):
    """After an update, a policy's distribution holds tensors of its graph, which ``deepcopy`` would refuse."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is th.Tensor.__deepcopy__:
            return args[0].detach().to("cpu", copy=True)
        return func(*args, **(kwargs or {}))


def uncompiled(module: Any) -> Any:
    """The module that ``torch.compile`` has wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def policy_on_cpu(policy: nn.Module) -> Any:
    """A copy of which no part is compiled. Unlike a saved file, it has all that was changed after the policy was built."""
    with _DetachedCopies():
        twin = copy.deepcopy(uncompiled(policy))
    for module in list(twin.modules()):
        for name, child in list(module._modules.items()):
            module._modules[name] = uncompiled(child)
    return twin.cpu()
