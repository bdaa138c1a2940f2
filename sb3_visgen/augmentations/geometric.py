"""Augmentations that move pixels."""

from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import Augmentation, as_frames, signed
from sb3_visgen.checks import as_count, as_number


class Corner(NamedTuple):
    """Where each sample's window starts, in pixels."""

    top: th.Tensor
    left: th.Tensor


def _random_corner(draws: th.Tensor, spare_rows: int, spare_columns: int) -> Corner:
    return Corner(top=(draws[:, 0] * (spare_rows + 1)).long(), left=(draws[:, 1] * (spare_columns + 1)).long())


class _Window(Augmentation):
    """Cuts the same window out of each of the views that lie side by side in an image."""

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

    def _cut(self, views: th.Tensor, corner: Corner, height: int, width: int) -> th.Tensor:
        windows = views.unfold(2, height, 1).unfold(3, width, 1)
        return self._join(windows[th.arange(len(views), device=views.device), :, corner.top, corner.left])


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

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Corner:
        return _random_corner(draws, 2 * self.pad, 2 * self.pad)

    def transform(self, x: th.Tensor, corner: Corner) -> th.Tensor:
        views = self._split(x)
        padded = F.pad(views, [self.pad] * 4, mode="replicate")
        return self._cut(padded, corner, views.shape[2], views.shape[3])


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

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Corner:
        return _random_corner(draws, x.shape[2] - self.size, x.shape[3] // self.n_views - self.size)

    def transform(self, x: th.Tensor, corner: Corner) -> th.Tensor:
        return self._cut(self._split(x), corner, self.size, self.size)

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


class CameraMove(NamedTuple):
    """
    How the camera moves for each sample.

    :param angle: Its roll, in radians
    :param zoom: Its magnification
    :param shift: Its (right, down) movement, as shares of the width and height
    :param tilt: By how much the scale changes from the centre to the right and to the bottom edge
    """

    angle: th.Tensor
    zoom: th.Tensor
    shift: th.Tensor
    tilt: th.Tensor


def warp(images: th.Tensor, move: CameraMove, nearest: bool = False) -> th.Tensor:
    """Move each image, repeating its border. ``nearest`` takes the nearest pixel's value, in place of a blend of four."""
    height, width = images.shape[2:]
    angle, zoom = move.angle[:, None, None], move.zoom[:, None, None]
    shift_x, shift_y = move.shift[:, :, None, None].unbind(1)
    tilt_x, tilt_y = move.tilt[:, :, None, None].unbind(1)

    # The place that each pixel is read from, with the edges at -1 and 1
    down, across = ((2 * th.arange(length, device=images.device) + 1) / length - 1 for length in (height, width))
    x, y = across - 2 * shift_x, down[:, None] - 2 * shift_y
    scale = zoom * (1 + tilt_x * x + tilt_y * y).clamp(min=0.1)
    cos, sin = angle.cos(), angle.sin()
    turned_x = cos * x - sin * height / width * y
    turned_y = sin * width / height * x + cos * y
    grid = th.stack([turned_x / scale, turned_y / scale], dim=3)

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

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> CameraMove:
        amounts = signed(draws)
        return CameraMove(
            angle=th.deg2rad(self.rotation * amounts[:, 0]),
            zoom=(1 + self.zoom) ** amounts[:, 1],
            shift=self.shift * amounts[:, 2:4],
            tilt=self.perspective * amounts[:, 4:],
        )

    def transform(self, x: th.Tensor, move: CameraMove) -> th.Tensor:
        moved = warp(x, move, nearest=self.keeps_values)
        if self.keeps_values or self.frame_channels == self.n_colors:
            return moved
        is_color = th.arange(x.shape[1], device=x.device) % self.frame_channels < self.n_colors
        return th.where(is_color[:, None, None], moved, warp(x, move, nearest=True))

    def transform_mask(self, mask: th.Tensor, move: CameraMove) -> th.Tensor:
        return warp(mask, move, nearest=True)
