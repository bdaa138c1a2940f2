"""Opt-in speed for the extractor, for the length of one run."""

from collections.abc import Callable

import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_visgen._sb3 import is_trpo
from sb3_visgen.extractors._extractor import Observations, VisGenExtractor


class AccelerationCallback(BaseCallback):
    """
    Compile the policy's ``VisGenExtractor``, run it in bfloat16, or both, until ``learn()`` ends.

    Weights, optimizers, features and losses stay in float32, and saved files are the same as without it.

    :param compile: Use ``torch.compile``. It needs a C++ compiler on the CPU, and takes up to minutes at first.
    :param bfloat16: Use autocast. That is faster only on hardware with bfloat16 instructions.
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
        self._extractors: list[VisGenExtractor] = []

    def _on_training_start(self) -> None:
        extractors = [module for module in self.model.policy.modules() if isinstance(module, VisGenExtractor)]
        if not extractors:
            raise ValueError("AccelerationCallback needs a VisGenExtractor, or one of its presets, in `policy_kwargs`.")
        if self.compile and is_trpo(self.model):
            raise ValueError("TRPO takes second derivatives, which `torch.compile` cannot. Set `compile=False`.")
        self._extractors = extractors
        self._run = self.model.start_time
        compute = VisGenExtractor._compute
        self._compute = th.compile(compute, backend=self.backend, dynamic=False) if self.compile else compute
        for extractor in extractors:
            extractor._accelerated = self._accelerated

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        while self._extractors:
            self._extractors.pop()._accelerated = None

    def _accelerated(self, extractor: VisGenExtractor, observations: Observations) -> th.Tensor:
        if self._run != self.model.start_time:
            # An exception ended our run, and a new one has begun without us.
            self._on_training_end()
            return extractor._compute(observations)
        # One pass at a time: autocast caches its copies of the weights, which an optimizer step would leave stale.
        with th.autocast(self.model.device.type, th.bfloat16, enabled=self.bfloat16, cache_enabled=False):
            return self._compute(extractor, observations).float()
