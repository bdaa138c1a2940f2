"""Augmentations that move pixels."""

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import Augmentation, as_frames
from sb3_visgen.checks import as_count, as_number


class _Window(Augmentation):
    geometric = True
    n_draws = 2
    n_views: int

    def _split(self, images: th.Tensor) -> th.Tensor:
        """Move views that lie side by side into the channels."""
        if images.shape[3] % self.n_views:
            raise ValueError(f"An image {images.shape[3]} pixels wide does not hold `n_views={self.n_views}` equal views.")
        views = images.reshape(-1, *images.shape[1:3], self.n_views, images.shape[3] // self.n_views)
        return views.transpose(2, 3).flatten(1, 2)

    def _join(self, views: th.Tensor) -> th.Tensor:
        return as_frames(views, self.n_views).transpose(2, 3).flatten(3)

    def _random_window(self, views: th.Tensor, height: int, width: int, draws: th.Tensor) -> th.Tensor:
        windows = views.unfold(2, height, 1).unfold(3, width, 1)
        top, left = (draws[:, 0] * windows.shape[2]).long(), (draws[:, 1] * windows.shape[3]).long()
        return self._join(windows[th.arange(len(views), device=views.device), :, top, left])


class Shift(_Window):
    """
    DrQ's shift: repeat the border, and crop back to the original size at a random place.

    :param pad: Largest shift in pixels
    :param n_views: Number of cameras joined side by side. They shift alike, and none bleeds into the next.
    """

    def __init__(
        self, pad: int = 4, n_views: int = 1, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.n_views = as_count("n_views", n_views)
        self.pad = as_count("pad", pad, minimum=0)

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        views = self._split(x)
        return self._random_window(F.pad(views, [self.pad] * 4, mode="replicate"), views.shape[2], views.shape[3], draws)


class Crop(_Window):
    """
    RAD's crop: a random square in training mode, and the central one in eval mode.

    :param size: Side of the square
    :param n_views: Number of cameras joined side by side. Each is cropped alike.
    """

    def __init__(
        self, size: int = 84, n_views: int = 1, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.n_views = as_count("n_views", n_views)
        self.size = as_count("size", size)

    def _split(self, images: th.Tensor) -> th.Tensor:
        views = super()._split(images)
        if min(views.shape[2:]) < self.size:
            raise ValueError(f"Cannot crop `size={self.size}` from {views.shape[2]}x{views.shape[3]} pixels.")
        return views

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        return self._random_window(self._split(x), self.size, self.size, draws)

    def evaluate(self, images: th.Tensor) -> th.Tensor:
        views = self._split(images)
        top, left = ((side - self.size) // 2 for side in views.shape[2:])
        return self._join(views[:, :, top : top + self.size, left : left + self.size])


def pixel_places(height: int, width: int) -> th.Tensor:
    """The (x, y) of each pixel as (1, 2, height, width). The centre is at 0, and the nearest edges are at -1 and 1."""
    down, across = ((2 * th.arange(length) + 1 - length) / min(height, width) for length in (height, width))
    return th.stack(th.meshgrid(across, down, indexing="xy"))[None]


def _pads_borders(device: th.device) -> bool:
    """On Apple's MPS, older versions of torch refuse to."""
    return device.type != "mps"


def warp(
    images: th.Tensor, angle: th.Tensor, zoom: th.Tensor, shift: th.Tensor, tilt: th.Tensor, nearest: bool = False
) -> th.Tensor:
    """
    Move each image as a camera would, repeating its border.

    :param angle: The roll of each sample, in radians
    :param zoom: Its magnification
    :param shift: Its (right, down) movement, as shares of the width and height
    :param tilt: By how much the scale changes from the centre to the right and to the bottom edge
    :param nearest: Take the nearest pixel's value, in place of a blend of four
    """
    height, width = images.shape[2:]
    down, across = ((2 * th.arange(length, device=images.device) + 1) / length - 1 for length in (height, width))
    x, y = across - 2 * shift[:, 0, None, None], down[:, None] - 2 * shift[:, 1, None, None]
    scale = zoom[:, None, None] * (1 + tilt[:, 0, None, None] * x + tilt[:, 1, None, None] * y).clamp(min=0.1)
    cos, sin = angle.cos()[:, None, None], angle.sin()[:, None, None]
    grid = th.stack([(cos * x - sin * height / width * y) / scale, (sin * width / height * x + cos * y) / scale], dim=3)
    padding = "border" if _pads_borders(images.device) else "zeros"
    if padding == "zeros":  # Staying within the centres of the outer pixels gives the same.
        grid = grid.clamp(th.stack([across[0], down[0]]), th.stack([across[-1], down[-1]]))
    moved = F.grid_sample(images.float(), grid, "nearest" if nearest else "bilinear", padding, align_corners=False)
    return (moved if images.is_floating_point() else moved.round()).to(images.dtype)


class Camera(Augmentation):
    """
    Rotate, zoom, shift and tilt the image, each by a uniform amount up to its limit.

    :param rotation: In degrees
    :param shift: As a share of each side
    :param zoom: 0.2 is a factor from 1 / 1.2 to 1.2
    :param perspective: By how much the scale changes from the centre to an edge
    :param p: Probability that a sample is changed
    :param frame_channels: See :class:`Augmentation`
    :param rng: See :class:`Augmentation`
    """

    geometric = True
    n_draws = 6

    def __init__(
        self,
        rotation: float = 15.0,
        shift: float = 0.15,
        zoom: float = 0.15,
        perspective: float = 0.1,
        p: float = 1.0,
        frame_channels: int = 3,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.rotation = as_number("rotation", rotation, high=180.0)
        self.shift = as_number("shift", shift, high=1.0)
        self.zoom = as_number("zoom", zoom)
        self.perspective = as_number("perspective", perspective, high=0.5)

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        signed = 2 * draws - 1
        angle, zoom = th.deg2rad(self.rotation * signed[:, 0]), (1 + self.zoom) ** signed[:, 1]
        movement = angle, zoom, self.shift * signed[:, 2:4], self.perspective * signed[:, 4:]
        moved = warp(x, *movement, nearest=self.keeps_values)
        if self.keeps_values or self.frame_channels == self.n_colors:
            return moved
        is_color = th.arange(x.shape[1], device=x.device) % self.frame_channels < self.n_colors
        return th.where(is_color[:, None, None], moved, warp(x, *movement, nearest=True))
