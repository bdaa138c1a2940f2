"""Bring images, as SB3 hands them to an extractor, to (batch, frames * channels, height, width) in [0, 1]."""

import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_visgen.common.images import MAX_RANGE, ImageShape


class ImageLayout(nn.Module):
    """Reorder and scale one image observation."""

    divisor: th.Tensor | None

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.shape = shape
        # SB3 scales what it recognises as an image. Signed and unbounded channels are taken to be normalised already.
        low, high = shape.bounds()
        low, high = low.amin((2, 3), keepdim=True), high.amax((2, 3), keepdim=True)
        divisor = th.where((low == 0) & (high > 0) & (high < MAX_RANGE), high, 1.0)
        needed = not is_image_space(shape.space) and bool((divisor != 1).any())
        self.register_buffer("divisor", divisor if needed else None, persistent=False)

    def forward(self, images: th.Tensor) -> th.Tensor:
        images = self.shape.to_planes(images)
        return images if self.divisor is None else images / self.divisor
