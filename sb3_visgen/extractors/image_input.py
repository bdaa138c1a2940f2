"""Bring images to planes, (batch, frames * channels, height, width), with black at 0 and white at 1."""

import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_visgen.observations.image import MAX_RANGE, ImageSpec
from sb3_visgen.observations.kinds import SEGMENTATION
from sb3_visgen.observations.scale import ColorScale


class ImageInput(nn.Module):
    """Reorder and scale one image, as SB3 hands it to an extractor."""

    divisor: th.Tensor | None
    _scale: ColorScale | None = None

    def __init__(self, shape: ImageSpec) -> None:
        super().__init__()
        self.shape = shape
        # SB3 scales what it recognises as an image. Signed and unbounded channels are taken to be normalised already.
        low, high = shape.bounds()
        low, high = low.amin((2, 3), keepdim=True), high.amax((2, 3), keepdim=True)
        divisor = th.where((low == 0) & (high > 0) & (high < MAX_RANGE), high, 1.0)
        if shape.value_range is not None:
            self._scale = ColorScale(shape, *shape.color_range(scaled=True))
            divisor = divisor.where(~shape.is_color(), 1.0)
        needed = not is_image_space(shape.space) and bool((divisor != 1).any())
        self.register_buffer("divisor", divisor if needed else None, persistent=False)
        # Where a depth camera has no reading, it gives 0, infinity or NaN.
        self._has_gaps = shape.kind != SEGMENTATION and not shape.is_all_color and shape.space.dtype.kind == "f"

    def forward(self, images: th.Tensor) -> th.Tensor:
        images = self.shape.to_planes(images)
        if self._has_gaps:
            images = images.where(images.isfinite() | self.shape.is_color(images.device), 0.0)
        if self._scale is not None:
            images = self._scale.to_unit(images)
        return images if self.divisor is None else images / self.divisor
