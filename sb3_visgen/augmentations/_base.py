"""What all augmentations share."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch as th
from torch import nn

from sb3_visgen._checks import as_number, check_choice
from sb3_visgen.layers._rng import default_rng, uniform


class Augmentation(nn.Module, ABC):
    """
    Changes each sample by its own draw in training mode. In eval mode it is the identity, unless it says otherwise.

    :param p: Probability that a sample is changed
    :param frame_channels: Channels of one frame: 1 (grey), 3 (RGB) or 4 (RGB-D, whose depth only moves)
    :param rng: Source of all random draws. By default, a private generator seeded from torch's.
    """

    # Geometric augmentations only move pixels, so they take any dtype and range.
    _geometric: ClassVar[bool] = False
    # How many U(0, 1) numbers `_transform` needs for one sample.
    _n_draws: ClassVar[int] = 0

    def __init__(self, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None) -> None:
        super().__init__()
        check_choice("frame_channels", frame_channels, (1, 3, 4))
        self.p = as_number("p", p, high=1.0)
        self.frame_channels = frame_channels
        self.rng = default_rng(rng)

    def sample(self, n: int) -> th.Tensor:
        """Draw for ``n`` samples. Pass the result to ``forward`` to repeat the same change."""
        return uniform(self.rng, (n, 1 + self._n_draws), th.device("cpu"))

    def forward(self, images: th.Tensor, draws: th.Tensor | None = None) -> th.Tensor:
        if images.dim() != 4 or (not self._geometric and images.shape[1] % self.frame_channels):
            raise ValueError(
                f"Expected (batch, a multiple of {self.frame_channels} channels, height, width), got {tuple(images.shape)}. "
                "Check `frame_channels`."
            )
        if not (self._geometric or images.is_floating_point()):
            raise ValueError(f"{type(self).__name__} takes floats in [0, 1], got {images.dtype}.")
        if draws is None:
            if not self.training:
                return self._evaluate(images)
            draws = uniform(self.rng, (len(images), 1 + self._n_draws), images.device)
        draws = draws.to(images.device, non_blocking=True)
        changed = self._change(images, draws[:, 1:])
        return changed if self.p == 1 else th.where(draws[:, :1, None, None] < self.p, changed, self._evaluate(images))

    def _change(self, images: th.Tensor, draws: th.Tensor) -> th.Tensor:
        if self._geometric:
            return self._transform(images, draws)
        frames = images.unflatten(1, (-1, self.frame_channels))
        colors = self._transform(frames[:, :, :3], draws).to(images.dtype)
        return (th.cat([colors, frames[:, :, 3:]], dim=2) if self.frame_channels == 4 else colors).flatten(1, 2)

    def _evaluate(self, images: th.Tensor) -> th.Tensor:
        return images

    def _prepare(self) -> None:
        """Read whatever files this needs now, rather than at the first batch."""

    @abstractmethod
    def _transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        """Change the images if geometric, else their colour channels as (batch, frames, 1 or 3, height, width)."""


def per_sample(values: th.Tensor) -> th.Tensor:
    """Shape one number per sample to broadcast over frames."""
    return values.view(-1, 1, 1, 1, 1)
