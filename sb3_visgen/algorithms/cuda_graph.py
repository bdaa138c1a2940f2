"""Replay an update as one CUDA graph, which spares the launch of each of its kernels."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch as th

from sb3_visgen.devices import rehearsing_capture
from sb3_visgen.observations.entries import to_entries

Losses = dict[str, th.Tensor]

_N_WARM_UPS = 3


def _tensors(batch: Any) -> list[th.Tensor]:
    return [tensor for part in batch if part is not None for tensor in to_entries(part).values()]


class GraphedUpdate:
    """
    Calls ``update`` a few times, then captures it, and from then on copies each batch into the captured one.

    :param update: Takes a batch of replay samples. It must not read a tensor's value in Python.
    :param optimizers: All that it steps. Their learning rates may go on changing.
    :param device: Where they are
    """

    def __init__(self, update: Callable[[Any], Losses], optimizers: list[th.optim.Optimizer], device: th.device) -> None:
        self._groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        self._update = update
        self._rates = [th.zeros((), device=device) for _ in self._groups]
        self._device = device
        self._n_calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[th.cuda.CUDAGraph, Any, Losses]] = {}

    def __call__(self, batch: Any, branch: Hashable) -> Losses:
        """``branch`` tells apart the paths that ``update`` may take. Each gets its own graph."""
        key = (branch, len(batch.actions))
        self._n_calls[key] += 1
        with th.cuda.device(self._device):
            if self._n_calls[key] <= _N_WARM_UPS:
                # The first runs as usual, since only such a pass can check the images.
                with rehearsing_capture() if self._n_calls[key] > 1 else nullcontext():
                    return self._warm_up(batch)
            for rate, group in zip(self._rates, self._groups, strict=True):
                rate.fill_(group["lr"])
            if key not in self._graphs:
                graph = th.cuda.CUDAGraph()
                # Other threads, such as an env's, may go on using the GPU.
                with self._capturable(), th.cuda.graph(graph, capture_error_mode="thread_local"):
                    losses = self._update(batch)
                self._graphs[key] = graph, batch, losses
            graph, captured, losses = self._graphs[key]
            th._foreach_copy_(_tensors(captured), _tensors(batch))
            graph.replay()
        return {name: loss.clone() for name, loss in losses.items()}

    def _warm_up(self, batch: Any) -> Losses:
        """A real update, which creates optimizer states and workspaces. PyTorch asks for it on a side stream."""
        main, side = th.cuda.current_stream(), th.cuda.Stream()
        side.wait_stream(main)
        with th.cuda.stream(side):
            losses = self._update(batch)
        main.wait_stream(side)
        return losses

    @contextmanager
    def _capturable(self) -> Iterator[None]:
        """Only the capture sees these settings, so saved optimizers stay as they are."""
        before = [{key: group[key] for key in ("lr", "capturable")} for group in self._groups]
        for group, rate in zip(self._groups, self._rates, strict=True):
            group.update(lr=rate, capturable=True)
        try:
            yield
        finally:
            for group, settings in zip(self._groups, before, strict=True):
                group.update(settings)
