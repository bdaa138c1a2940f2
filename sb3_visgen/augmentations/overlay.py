"""Blend observations with unrelated images."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_visgen.augmentations.base import signed
from sb3_visgen.augmentations.pictures import PictureAugmentation
from sb3_visgen.augmentations.textures import SIDE
from sb3_visgen.checks import as_number


class PictureCrop(NamedTuple):
    """The part of a picture that each sample is blended with. Each field is (batch, 1)."""

    picture: th.Tensor
    top: th.Tensor
    left: th.Tensor
    scale: th.Tensor  # Pixels of the picture for each pixel of the sample
    is_mirrored: th.Tensor


class MovingCrop(NamedTuple):
    first: PictureCrop
    velocity: th.Tensor  # (down, right), in pixels of the sample for each frame


def _nearest_pixels(start: th.Tensor, scale: th.Tensor, length: int, offset: th.Tensor | float) -> th.Tensor:
    """A crop's pixels along one axis of the picture, which is mirrored beyond its edges."""
    centres = th.arange(length, device=start.device) + (0.5 + offset)
    pixels = (start + scale * centres).floor().long() % (2 * SIDE)
    return th.minimum(pixels, 2 * SIDE - 1 - pixels)


class Overlay(PictureAugmentation):
    """
    Blend each sample with a random resized crop of another image.

    :param folder: Photos at any depth, such as Places365. By default, generated images of overlapping polygons.
    :param alpha: Weight of the other image
    :param max_images: At most this many photos, a fixed random choice, are kept in memory at 49 kB each
    """

    n_draws = 7
    _collection = "overlays"

    def __init__(
        self,
        folder: str | os.PathLike | None = None,
        alpha: float = 0.5,
        max_images: int = 10_000,
        p: float = 1.0,
        frame_channels: int = 3,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(folder, max_images, p, frame_channels, rng)
        self.alpha = as_number("alpha", alpha, high=1.0)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Any:
        """:return: A :class:`PictureCrop`, to which a subclass may add"""
        picture, area, top, left, side = draws[:, :5].split(1, dim=1)
        height, width = x.shape[3:]
        # The crop has the sample's aspect ratio, and covers from 8% to all of the largest one that fits.
        scale = SIDE * (0.08 + 0.92 * area).sqrt() / max(height, width)
        return PictureCrop(
            picture=(picture * len(self._pictures(SIDE, x.device))).long(),
            top=top * (SIDE - scale * height),
            left=left * (SIDE - scale * width),
            scale=scale,
            is_mirrored=side >= 0.5,
        )

    def transform(self, x: th.Tensor, crop: Any) -> th.Tensor:
        return th.lerp(x, self._cut(x, crop), self.alpha)

    def _cut(
        self, x: th.Tensor, crop: PictureCrop, down: th.Tensor | float = 0.0, right: th.Tensor | float = 0.0
    ) -> th.Tensor:
        """The crops as one frame like those of ``x``, moved by so many of its pixels."""
        n_colors, height, width = x.shape[2:]
        rows = _nearest_pixels(crop.top, crop.scale, height, down)
        columns = _nearest_pixels(crop.left, crop.scale, width, right)
        columns = th.where(crop.is_mirrored, SIDE - 1 - columns, columns)

        # Picking whole rows first is faster than picking pixels.
        all_rows = self._pictures(SIDE, x.device).view(-1, SIDE)
        planes = 3 * crop.picture + th.arange(3, device=x.device)
        index = planes[:, :, None] * SIDE + rows[:, None]
        picked = all_rows.index_select(0, index.flatten()).unflatten(0, index.shape)
        pixels = picked.gather(3, columns[:, None, None].expand(-1, 3, height, -1))
        frame = pixels[:, None].to(x.dtype) / 255
        return frame if n_colors == 3 else frame.mean(2, keepdim=True)


class ShiftedOverlay(Overlay):
    """
    An overlay that moves from frame to frame, so that motion in the background says nothing (SimGRL, 2024).

    :param max_shift: Largest movement between two frames, in pixels
    """

    def __init__(
        self,
        folder: str | os.PathLike | None = None,
        max_shift: float = 6.0,
        alpha: float = 0.5,
        max_images: int = 10_000,
        p: float = 1.0,
        frame_channels: int = 3,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(folder, alpha, max_images, p, frame_channels, rng)
        self.max_shift = as_number("max_shift", max_shift)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> MovingCrop:
        return MovingCrop(first=super().parameters_from(draws, x), velocity=self.max_shift * signed(draws[:, 5:]))

    def transform(self, x: th.Tensor, crop: MovingCrop) -> th.Tensor:
        down, right = crop.velocity.split(1, dim=1)
        frames = [self._cut(x, crop.first, time * down, time * right) for time in range(x.shape[1])]
        return th.lerp(x, th.cat(frames, dim=1), self.alpha)
