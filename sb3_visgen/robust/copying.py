"""Copy a model that has been in use."""

import copy
from collections.abc import Callable
from typing import Any

import torch as th
from torch.overrides import TorchFunctionMode


class _DetachedCopies(TorchFunctionMode):
    def __init__(self, device: str | None) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is th.Tensor.__deepcopy__:
            return args[0].detach().to(self._device, copy=True)
        return func(*args, **(kwargs or {}))


def detached_copy(model: Any, device: str | None = None) -> Any:
    """
    A deep copy. After an update, a model may hold tensors of its graph, which ``deepcopy`` alone would refuse.

    :param device: Where the tensors go that are no parameters
    """
    with _DetachedCopies(device):
        return copy.deepcopy(model)
