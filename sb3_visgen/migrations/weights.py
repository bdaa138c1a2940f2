"""The weights of an extractor, as in a model file or a file of ``policy.save``."""

from typing import Any

import torch as th
from torch import nn

# Version 0.1.0 trained at full strength, and nothing faded. A negative number of steps stays as it is.
_FULL_GROWTH: dict[str, dict[str, float]] = {
    "cnsn_growth": {"running_strength": 1.0},
    "randomization_growth": {"steps": -1, "strength": 1.0},
}


def add_growth(extractor: nn.Module, weights: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
    """Weights of version 1 have no growth. They get the one under which they act and train as they did."""
    if metadata.get("version", 1) >= 2:
        return
    for name, buffers in _FULL_GROWTH.items():
        if getattr(extractor, name) is not None:
            for key, value in buffers.items():
                weights.setdefault(f"{prefix}{name}.{key}", th.tensor(value))
