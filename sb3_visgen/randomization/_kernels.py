"""One draw of the random layers, shared by every copy of the extractor in a policy."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th
from torch import nn

from sb3_visgen.extractors import VisGenExtractor
from sb3_visgen.layers._random import RandomLayer

# For each random layer of an extractor (one per camera), its weights with one row per draw.
Kernels = list[th.Tensor]


def random_layers(extractor: nn.Module) -> list[RandomLayer]:
    return [module for module in extractor.modules() if isinstance(module, RandomLayer)]


def randomized_extractors(policy: nn.Module, user: str) -> list[VisGenExtractor]:
    """The policy's extractors with a random layer: those of actor, critics and targets."""
    extractors = [module for module in policy.modules() if isinstance(module, VisGenExtractor) and random_layers(module)]
    if not extractors:
        raise ValueError(
            f"{user} needs a policy with a random layer. Pass `policy_kwargs=dict(features_extractor_class="
            "RandomNetworkExtractor)`, or `randomization=True` in the `features_extractor_kwargs` of any VisGenExtractor."
        )
    return extractors


def draw_kernels(extractor: nn.Module, n: int, rng: np.random.Generator, device: th.device) -> Kernels:
    return [layer.sample(n, rng).to(device) for layer in random_layers(extractor)]


def with_identity(extractor: nn.Module, kernels: Kernels, clean: np.ndarray) -> Kernels:
    """A copy of ``kernels`` in which the rows marked ``clean`` change nothing."""
    copies = [kernel.clone() for kernel in kernels]
    for layer, kernel in zip(random_layers(extractor), copies, strict=True):
        kernel[np.flatnonzero(clean)] = layer._identity(kernel.device)
    return copies


@contextmanager
def holding(extractor: nn.Module, kernels: Kernels | None) -> Iterator[None]:
    """Apply ``kernels`` (None is clean) inside the block only, so that no copy or checkpoint ever holds one."""
    layers = [] if kernels is None else random_layers(extractor)
    try:
        for layer, kernel in zip(layers, kernels or [], strict=True):
            layer.weight = kernel
        yield
    finally:
        for layer in layers:
            layer.weight = None
