"""Fixed Gaussian blurs, as matrices."""

from collections.abc import Iterable

import torch as th
from torch import nn

from sb3_visgen.augmentations.sensor import gaussian_weights

_USUAL_SIDE = 64


def grown(deviation: float, height: int, width: int) -> float:
    """A deviation in pixels that suits a side of up to 64, for a frame of this size."""
    return deviation * max(min(height, width) / _USUAL_SIDE, 1)


class Blurring(nn.Module):
    """Base class of modules that blur. ``down[i] @ frame @ across[i]`` is a frame under the i-th deviation."""

    down: th.Tensor
    across: th.Tensor

    def __init__(self, height: int, width: int, deviations: Iterable[float]) -> None:
        super().__init__()
        sizes = th.tensor(list(deviations), dtype=th.float32).view(-1, 1, 1)
        self.register_buffer("down", gaussian_weights(height, sizes), persistent=False)
        self.register_buffer("across", gaussian_weights(width, sizes).mT.contiguous(), persistent=False)
