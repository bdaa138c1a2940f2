"""A stand-in for CUDA graphs on the CPU. Like them, it repeats the captured operations on the same tensors, and no Python."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch as th
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# These read a value in Python, bring one from it, or give a shape that depends on one.
CROSSINGS = {"_local_scalar_dense", "is_nonzero", "equal", "lift_fresh", "nonzero", "masked_select", "unique_dim", "_unique2"}


class HostWatcher(TorchDispatchMode):
    """Records each operation, and fails on any that a capture would refuse or freeze."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.overloadpacket.__name__ not in CROSSINGS, function
        self.calls.append((function, args, kwargs or {}, function(*args, **kwargs or {})))
        return self.calls[-1][-1]


class FakeGraph(HostWatcher):
    n_replays = 0

    @th.no_grad()
    def replay(self):
        self.n_replays += 1
        if self.n_replays == 1:  # Unlike a real capture, ours has run them once.
            return
        for function, args, kwargs, outputs in self.calls:
            if function.is_view or th.Tag.inplace_view in function.tags or function.namespace == "profiler":
                continue
            for old, new in zip(tree_leaves(outputs), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(old, th.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def fake_cuda_graphs(monkeypatch):
    """Return the list that the graphs will be put in."""
    graphs, stream = [], SimpleNamespace(wait_stream=lambda other: None)

    @contextmanager
    def capture(graph, capture_error_mode):
        graphs.append(graph)
        with graph:
            yield

    fakes = dict(CUDAGraph=FakeGraph, graph=capture, device=nullcontext, stream=nullcontext)
    for name, fake in (fakes | dict.fromkeys(["Stream", "current_stream"], lambda: stream)).items():
        monkeypatch.setattr(th.cuda, name, fake)
    return graphs
