"""Bring images, as SB3 hands them to an extractor, to (batch, frames * channels, height, width) in [0, 1]."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_visgen._images import ImageShape


class ImageLayout(nn.Module):
    """Reorder and scale one image observation."""

    divisor: th.Tensor | None

    def __init__(self, space: spaces.Space, shape: ImageShape) -> None:
        super().__init__()
        self.shape = shape
        assert isinstance(space, spaces.Box)
        # SB3 scales what it recognises as an image. Signed and unbounded channels are taken to be normalised already.
        low, high = (self.shape.to_planes(th.tensor(bound[None].astype(np.float32))) for bound in (space.low, space.high))
        low, high = low.amin((2, 3), keepdim=True), high.amax((2, 3), keepdim=True)
        divisor = th.where((low == 0) & (high > 0) & (high < 2**24), high, 1.0)
        needed = not is_image_space(space) and bool((divisor != 1).any())
        self.register_buffer("divisor", divisor if needed else None, persistent=False)

    def forward(self, images: th.Tensor) -> th.Tensor:
        images = self.shape.to_planes(images)
        return images if self.divisor is None else images / self.divisor
