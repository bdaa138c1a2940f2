"""One draw of the random layers, shared by every copy of the extractor in a policy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch as th
from torch import nn

from sb3_visgen.extractors import VisGenExtractor
from sb3_visgen.layers.random import random_layers
from sb3_visgen.patching import patch

# For each random layer of an extractor (one per camera), its weights with one row per draw.
Kernels = list[th.Tensor]


def select(kernels: Kernels | None, draws: np.ndarray) -> Kernels | None:
    """The kernels for a batch whose rows take these draws. A single draw serves any batch."""
    if kernels is None:
        return None
    return [kernel if len(kernel) == 1 else kernel[draws] for kernel in kernels]


class RandomLayers:
    """The random layers of a policy's actor, critics and targets. ``user`` names the caller in errors."""

    def __init__(self, policy: nn.Module, user: str) -> None:
        self.extractors = [part for part in policy.modules() if isinstance(part, VisGenExtractor) and random_layers(part)]
        if not self.extractors:
            raise ValueError(
                f"{user} needs a policy with a random layer. Pass `policy_kwargs=dict(features_extractor_class="
                "RandomNetworkExtractor)`, or `randomization=True` in the `features_extractor_kwargs` of any VisGenExtractor."
            )
        self._layers = [random_layers(extractor) for extractor in self.extractors]

    def draw(self, n: int, rng: np.random.Generator, device: th.device) -> Kernels:
        kernels = [layer.sample(n, rng) for layer in self._layers[0]]
        if (growth := self.extractors[0].randomization_growth) is not None:
            kernels = [growth.grown(kernel, layer) for kernel, layer in zip(kernels, self._layers[0], strict=True)]
        return [kernel.to(device) for kernel in kernels]

    def with_identity(self, kernels: Kernels, clean: np.ndarray) -> Kernels:
        """A copy of ``kernels`` in which the rows marked ``clean`` change nothing."""
        copies = [kernel.clone() for kernel in kernels]
        for layer, kernel in zip(self._layers[0], copies, strict=True):
            kernel[np.flatnonzero(clean)] = layer.identity(kernel.device)
        return copies

    @contextmanager
    def apply(self, kernels: Kernels | None) -> Iterator[None]:
        """Apply ``kernels`` (None is clean) inside the block only."""
        with ExitStack() as stack:
            for extractor, layers in zip(self.extractors, self._layers, strict=True):
                stack.enter_context(patch(extractor, "kernels_are_drawn", True))
                for index, layer in enumerate(layers):
                    stack.enter_context(patch(layer, "weight", None if kernels is None else kernels[index]))
            yield
