"""Holding CrossNorm back until an agent has started to learn."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch as th

from sb3_visgen.layers import CrossNorm
from sb3_visgen.methods.phase_in import PhasedCallback, Warmup, as_warmup
from sb3_visgen.patching import patch


class CrossNormWarmupCallback(PhasedCallback):
    """
    Phase in a policy's CrossNorm layers, whose noise can keep an agent from finding a sparse reward.

    It multiplies each layer's probability of being active by a phase from 0 to 1, which it logs as
    ``train/cross_norm_phase``. It is meant for layers at full strength, as with ``published=True``, and leaves SelfNorm alone.

    :param warmup: With ``"auto"``, the phase rises as the return rises and settles, and falls again if the return suffers.
        With ``(start, end)``, it rises linearly between those fractions of the run.
    :param verbose: Verbosity level
    """

    def __init__(self, warmup: Warmup = "auto", verbose: int = 0) -> None:
        super().__init__(verbose)
        self.warmup = as_warmup(warmup)

    def setup(self) -> None:
        layers = [module for module in self.model.policy.modules() if isinstance(module, CrossNorm)]
        if not layers:
            raise ValueError(f"{type(self).__name__} needs a policy with CrossNorm layers, such as those of CNSNExtractor.")
        # A new float would make a compiled policy compile again, and a CUDA graph would never see it.
        device = self.model.device if getattr(self.model, "cuda_graph", False) else "cpu"
        self._probabilities = {layer: th.zeros((), device=device) for layer in layers}
        super().setup()

    def _on_training_end(self) -> None:
        super()._on_training_end()
        self._warn_if_idle("CrossNorm", "CrossNormWarmupCallback")

    @contextmanager
    def while_updating(self) -> Iterator[None]:
        phase = self._next_phase(self.warmup)
        self.logger.record("train/cross_norm_phase", phase)
        with ExitStack() as stack:
            for layer, probability in self._probabilities.items():
                stack.enter_context(patch(layer, "p", probability.fill_(phase * layer.p)))
            yield
