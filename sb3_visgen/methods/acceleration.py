"""Opt-in speed for the extractor, for the length of one run."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch as th
from sb3_contrib import TRPO

from sb3_visgen.devices import has_fast_bfloat16
from sb3_visgen.extractors.extractor import Observations, VisGenExtractor
from sb3_visgen.methods.attachment import AttachedCallback
from sb3_visgen.patching import patch


class AccelerationCallback(AttachedCallback):
    """
    Compile the policy's ``VisGenExtractor``, run it in bfloat16, or both, in the rollouts and updates of one run.

    Weights, optimizers, features and losses stay in float32, and saved files are the same as without it.

    :param compile: Use ``torch.compile``. It needs a C++ compiler on the CPU, and takes up to minutes at first.
    :param bfloat16: Use autocast. On a CPU or GPU without bfloat16 instructions, it warns and stays in float32.
    :param backend: The backend of ``torch.compile``
    :param verbose: Verbosity level
    """

    def __init__(
        self, compile: bool = False, bfloat16: bool = False, backend: str | Callable = "inductor", verbose: int = 0
    ) -> None:
        super().__init__(verbose)
        if not (isinstance(compile, bool) and isinstance(bfloat16, bool) and (compile or bfloat16)):
            raise ValueError(f"Set `compile`, `bfloat16` or both to True, got {compile!r} and {bfloat16!r}.")
        self.compile = compile
        self.bfloat16 = bfloat16
        self.backend = backend

    def setup(self) -> None:
        self._extractors = [module for module in self.model.policy.modules() if isinstance(module, VisGenExtractor)]
        if not self._extractors:
            raise ValueError("AccelerationCallback needs a VisGenExtractor, or one of its presets, in `policy_kwargs`.")
        if self.compile and isinstance(self.model, TRPO):
            raise ValueError("TRPO takes second derivatives, which `torch.compile` cannot. Set `compile=False`.")
        self._autocast = self.bfloat16 and has_fast_bfloat16(self.model.device)
        if self.bfloat16 and not self._autocast:
            warnings.warn("This device has no bfloat16 instructions, so the run stays in float32.", stacklevel=1)
        self._encode: Callable[..., th.Tensor] = VisGenExtractor.encode
        if self.compile:
            # Otherwise Inductor gives narrow networks a memory format that cuDNN must convert at every convolution.
            options: Any = {"force_layout_optimization": True} if self.backend == "inductor" else None
            self._encode = th.compile(self._encode, backend=self.backend, dynamic=False, options=options)

    def _check_not_nested(self) -> None:
        """Nesting does no harm here."""

    @contextmanager
    def while_updating(self) -> Iterator[None]:
        with ExitStack() as stack:
            for extractor in self._extractors:
                stack.enter_context(patch(extractor, "encode", partial(self._accelerated, extractor)))
            yield

    while_collecting = while_updating

    def _accelerated(self, extractor: VisGenExtractor, observations: Observations) -> th.Tensor:
        # One pass at a time: autocast caches its copies of the weights, which an optimizer step would leave stale.
        with th.autocast(self.model.device.type, th.bfloat16, enabled=self._autocast, cache_enabled=False):
            return self._encode(extractor, observations).float()
