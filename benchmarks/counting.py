"""Count what keeps a GPU idle: the operations that Python starts one by one, and the times that it waits for a result."""

import warnings
from collections.abc import Callable
from typing import Any

import torch as th
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: PLC2701 (its documented place)


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.n_operations = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.n_operations += not function.is_view
        return function(*args, **kwargs or {})


def count(run: Callable[[], Any], device: str, n_updates: int = 1) -> dict[str, float]:
    """For each of the updates that one call of ``run`` makes. Views are no operations, and only a GPU is waited for."""
    with _Counter() as counter:
        run()
    counts = {"Operations": counter.n_operations / n_updates}
    if device == "cuda":
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            th.cuda.set_sync_debug_mode("warn")
            run()
            th.cuda.set_sync_debug_mode("default")
        counts["Waits"] = sum("called a synchronizing" in str(warning.message) for warning in caught) / n_updates
    return counts
