"""Copy a model that has been in use, in memory or to a file."""

import copy
import io
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import cloudpickle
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
        return copy.deepcopy(model, _script_copies(model))


def _script_file(module: th.jit.ScriptModule) -> io.BytesIO:
    th.jit.save(module, file := io.BytesIO())
    file.seek(0)
    return file


def _script_copies(model: Any) -> dict[int, Any]:
    """For the memo of ``deepcopy``, which would give TorchScript parameters that pass their gradients on to the original's."""
    if isinstance(model, th.jit.ScriptModule):
        return {id(model): th.jit.load(_script_file(model))}
    children = model.children() if isinstance(model, th.nn.Module) else ()
    return {key: twin for child in children for key, twin in _script_copies(child).items()}


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, th.jit.ScriptModule):
            return th.jit.load, (_script_file(obj),)
        return super().reducer_override(obj)


def pickled(model: Any) -> bytes:
    """A file for ``torch.load``. Unlike ``torch.save``, this takes TorchScript, lambdas and the classes of a script."""
    try:
        th.save(model, file := io.BytesIO(), pickle_module=SimpleNamespace(Pickler=_Pickler, __name__="cloudpickle"))
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(f"This agent cannot be saved: {error}. Leave `save_path` out, and export the result.") from error
    return file.getvalue()
