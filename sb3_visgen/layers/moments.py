"""Per-sample, per-channel statistics of a feature map."""

from collections.abc import Callable
from typing import NamedTuple

import torch as th


class Moments(NamedTuple):
    """Mean and unbiased variance, each of shape (batch, channels, 1, 1)."""

    mean: th.Tensor
    var: th.Tensor


# Maps the moments of the whole map and of the crop to (scale, new mean).
Rule = Callable[[Moments, Moments], tuple[th.Tensor, th.Tensor]]
