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


def box_mask(x: th.Tensor, box: th.Tensor) -> th.Tensor:
    """1 inside ``[[top, bottom], [left, right]]`` and 0 outside, with the height and width of the maps ``x``."""
    rows, columns = (th.arange(length, device=x.device) for length in x.shape[2:])
    rows, columns = (rows >= box[0, 0]) & (rows < box[0, 1]), (columns >= box[1, 0]) & (columns < box[1, 1])
    # The compiler stores a product of matrices, and would work out any other form again for every channel.
    return (rows[:, None].float() @ columns[None].float()).to(x.dtype)
