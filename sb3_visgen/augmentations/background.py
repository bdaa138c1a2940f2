"""Replace the background of a scene."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import as_frames, per_sample, signed
from sb3_visgen.augmentations.pictures import PictureAugmentation
from sb3_visgen.augmentations.scenery import Scenery
from sb3_visgen.augmentations.surfaces import N_SURFACE_DRAWS, SurfaceSearch, find_surfaces, surface_search
from sb3_visgen.checks import as_count, as_number
from sb3_visgen.devices import is_traced, to_device

# Larger frames get enlarged textures, as more pixels would add no detail, and take gigabytes.
_MAX_WINDOW_SIDE = 96
_N_TEXTURE_DRAWS, _N_SEARCH_DRAWS = 8, 1 + N_SURFACE_DRAWS


class Texture(NamedTuple):
    """A window that drifts over a picture. Its colours are multiplied by ``gain``, and then ``offset`` is added."""

    picture: th.Tensor  # (batch, 1)
    top: th.Tensor  # (batch, frames)
    left: th.Tensor
    gain: th.Tensor
    offset: th.Tensor


class Search(NamedTuple):
    """How a sample's background is found without a segmentation."""

    takes_scenery: th.Tensor
    surfaces: SurfaceSearch


class Replacement(NamedTuple):
    opacity: th.Tensor
    texture: th.Tensor  # As frames
    search: Search


def _search(draws: th.Tensor) -> Search:
    """From the last of a background's draws."""
    scenery, surfaces = draws[:, -_N_SEARCH_DRAWS:].split([1, N_SURFACE_DRAWS], dim=1)
    return Search(takes_scenery=per_sample(scenery < 0.6), surfaces=surface_search(surfaces))


def _texture_sizes(x: th.Tensor) -> tuple[int, int, int]:
    """The height and width of the window for these frames, and the side of the pictures."""
    height, width = x.shape[3:]
    longest = max(height, width)
    if longest > _MAX_WINDOW_SIDE:
        height, width = (max(length * _MAX_WINDOW_SIDE // longest, 1) for length in (height, width))
    return height, width, max(height, width) * 3 // 2


def _drift(start: th.Tensor, direction: th.Tensor, travelled: th.Tensor, n_places: int) -> th.Tensor:
    """A window's place along one axis in each frame. It stops at the picture's edge."""
    return (start * n_places + signed(direction) * travelled).long().clamp(0, n_places - 1)


class Background(PictureAugmentation):
    """
    Replace the background by a texture that drifts from frame to frame. Half the time, some of it shows through.

    :param folder: Photos and videos at any depth. By default, generated polygons, clouds, patches, clutter and tiles.
    :param mask: Where the background is. By default it is the large surfaces of one colour in each sample, and on most
        samples also the pixels that hardly ever change in training. A key names a segmentation in the observation or,
        for ``robustify``, in ``info``. A function makes one from frames in [0, 1] of shape (batch, colours, height, width).
    :param background_ids: The values of that segmentation which mean background
    :param min_share: How much of a frame a surface must cover to be found
    :param max_images: At most this many textures, a fixed random choice, are kept in memory
    :param p: Probability that a sample is changed
    :param frame_channels: See :class:`Augmentation`
    :param rng: See :class:`Augmentation`
    """

    n_draws = 1 + _N_TEXTURE_DRAWS + _N_SEARCH_DRAWS
    _collection = "backgrounds"
    _scenery: Scenery | None = None

    def __init__(
        self,
        folder: str | os.PathLike | None = None,
        mask: str | Callable[[th.Tensor], th.Tensor] | None = None,
        background_ids: Sequence[int] = (0,),
        min_share: float = 0.15,
        max_images: int = 4096,
        p: float = 1.0,
        frame_channels: int = 3,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(folder, max_images, p, frame_channels, rng)
        self.mask = mask
        self.background_ids = [as_count("background_ids", value, minimum=-1) for value in background_ids]
        self.min_share = as_number("min_share", min_share, high=1.0)

    def observe(self, images: th.Tensor) -> None:
        if self.mask is not None:
            return
        colors = self._colors(images)
        if self._scenery is None or not self._scenery.fits(colors):
            self._scenery = Scenery(colors)
        self._scenery.observe(colors)

    def is_background(self, segmentation: th.Tensor) -> th.Tensor:
        return th.stack([segmentation == value for value in self.background_ids]).any(0)

    def find(self, images: th.Tensor, draws: th.Tensor, mask: th.Tensor | None = None) -> th.Tensor:
        """:return: 1 where ``forward`` may replace a pixel for the same arguments, as (batch, frames, 1, height, width)"""
        return self._find(self._colors(images), _search(to_device(draws, images.device)), mask)

    def _colors(self, images: th.Tensor) -> th.Tensor:
        return as_frames(images, self.frame_channels)[:, :, : self.n_colors]

    def _find(self, x: th.Tensor, search: Search, mask: th.Tensor | None) -> th.Tensor:
        if isinstance(self.mask, str):
            if mask is None:
                raise ValueError(f"`mask={self.mask!r}` names a segmentation, so this call needs a mask beside its images.")
            return mask[:, :, None].expand_as(x[:, :, :1])
        if self.mask is not None:
            return self._segment(x, self.mask)
        surfaces = find_surfaces(x, search.surfaces, self.min_share)
        if self._scenery is None or not self._scenery.fits(x):
            return surfaces
        return th.maximum(surfaces, self._scenery.find(x, search.takes_scenery))

    def _segment(self, x: th.Tensor, function: Callable[[th.Tensor], th.Tensor]) -> th.Tensor:
        planes = x[:, :, :1]
        segmentation = th.as_tensor(function(x.flatten(0, 1).float()), device=x.device)
        if segmentation.numel() != planes.numel():
            raise ValueError(
                f"`mask` must give one value for each pixel of each frame, got shape {tuple(segmentation.shape)}."
            )
        return self.is_background(segmentation).reshape(planes.shape).to(x.dtype)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Replacement:
        return Replacement(
            opacity=per_sample((0.3 + 1.4 * draws[:, 0]).clamp(max=1)).to(x.dtype),
            texture=self._paint(x, self._texture_from(draws[:, 1 : 1 + _N_TEXTURE_DRAWS], x)),
            search=_search(draws),
        )

    def _texture_from(self, draws: th.Tensor, x: th.Tensor) -> Texture:
        picture, speed, top, left, down, right, brightness, sign = draws.split(1, dim=1)
        height, width, side = _texture_sizes(x)
        travelled = th.arange(x.shape[1], device=x.device) * side * 0.08 * speed.square()
        # Each picture is also used darker, and as its negative.
        gain, is_negative = per_sample((0.4 + 1.2 * brightness).clamp(max=1)), per_sample(sign < 0.3)
        return Texture(
            picture=(picture * len(self._pictures(side, x.device))).long(),
            top=_drift(top, down, travelled, side - height + 1),
            left=_drift(left, right, travelled, side - width + 1),
            gain=th.where(is_negative, -gain, gain).to(x.dtype),
            offset=th.where(is_negative, gain, 0.0).to(x.dtype),
        )

    def transform(self, x: th.Tensor, replacement: Replacement, mask: th.Tensor | None = None) -> th.Tensor:
        weights = self._find(x, replacement.search, mask) * replacement.opacity
        return th.addcmul(x, replacement.texture - x, weights).clamp(0, 1)

    def _change(self, images: th.Tensor, draws: th.Tensor, mask: th.Tensor | None) -> th.Tensor:
        draws = to_device(draws, images.device)
        return self._on_colors(images, lambda x: self.transform(x, self.parameters_from(draws, x), mask))

    def _paint(self, x: th.Tensor, texture: Texture) -> th.Tensor:
        """The texture as frames like ``x``."""
        n_frames, n_colors = x.shape[1:3]
        height, width, side = _texture_sizes(x)
        windows = self._pictures(side, x.device)[:, :n_colors].unfold(2, height, 1).unfold(3, width, 1)
        if x.is_cpu and not is_traced(x.device):  # NumPy copies whole rows, which is several times faster.
            frames = th.from_numpy(windows.numpy()[texture.picture.numpy(), :, texture.top.numpy(), texture.left.numpy()])
        else:
            frames = windows[texture.picture, :, texture.top, texture.left]
        frames = frames.to(x.dtype)
        if (height, width) != x.shape[3:]:
            frames = F.interpolate(frames.flatten(0, 1), x.shape[3:], mode="bilinear").unflatten(0, (-1, n_frames))
        return frames.mul_(texture.gain / 255).add_(texture.offset)
