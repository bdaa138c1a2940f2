"""Blend observations with unrelated images."""

import os
from functools import lru_cache

import numpy as np
import torch as th
from PIL import ImageOps

from sb3_visgen.augmentations.base import Augmentation
from sb3_visgen.augmentations.textures import SIDE, dead_leaves
from sb3_visgen.checks import as_count, as_number
from sb3_visgen.storage.media import PHOTO_SUFFIXES, list_files, read_photo

_N_GENERATED = 256


@lru_cache(maxsize=2)
def _read_bank(folder: str | None, max_images: int, device: th.device) -> th.Tensor:
    """Bytes of shape (images, rows, 3, columns), so that whole rows can be picked at once."""
    rng = np.random.default_rng(0)
    if folder is None:
        images = (dead_leaves(rng) for _ in range(min(max_images, _N_GENERATED)))
    else:
        files = list_files(folder, PHOTO_SUFFIXES)
        chosen = rng.permutation(len(files))[:max_images]
        images = (ImageOps.fit(read_photo(files[index], SIDE), (SIDE, SIDE)) for index in chosen)
    return th.from_numpy(np.stack([np.asarray(image).transpose(0, 2, 1) for image in images])).to(device)


def _image_bank(folder: str | None, max_images: int, device: th.device) -> th.Tensor:
    return _read_bank(folder, max_images, device)  # The compiler looks through a cache, but not through this.


class Overlay(Augmentation):
    """
    Blend each sample with a random resized crop of another image.

    :param folder: Photos at any depth, such as Places365. By default, generated images of overlapping polygons.
    :param alpha: Weight of the other image
    :param max_images: At most this many photos, a fixed random choice, are kept in memory at 49 kB each
    """

    n_draws = 7

    def __init__(
        self,
        folder: str | os.PathLike | None = None,
        alpha: float = 0.5,
        max_images: int = 10_000,
        p: float = 1.0,
        frame_channels: int = 3,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(p, frame_channels, rng)
        # Read at first use, so that a saved agent loads where the folder is absent.
        self.folder = None if folder is None else os.fspath(folder)
        self.alpha = as_number("alpha", alpha, high=1.0)
        self.max_images = as_count("max_images", max_images)
        self._read = th.compiler.assume_constant_result(_image_bank)  # Not a decorator, which would import the compiler.

    def prepare(self) -> None:
        self._read(self.folder, self.max_images, th.device("cpu"))

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        return th.lerp(x, self._crops(x, draws), self.alpha)

    def _crops(self, x: th.Tensor, draws: th.Tensor, offset: th.Tensor | None = None) -> th.Tensor:
        """One crop per sample, of the observation's aspect ratio, moved by ``offset`` pixels. It takes the nearest pixels."""
        bank = self._read(self.folder, self.max_images, x.device)
        # The crop covers from 8% to all of the largest one that fits.
        scale = SIDE * (0.08 + 0.92 * draws[:, 1:2]).sqrt() / max(x.shape[3:])
        places = []
        for axis, length in enumerate(x.shape[3:]):
            pixels = th.arange(length, device=x.device) + (0.5 if offset is None else 0.5 + offset[:, axis, None])
            place = (draws[:, 2 + axis, None] * (SIDE - scale * length) + scale * pixels).floor().long() % (2 * SIDE)
            places.append(th.minimum(place, 2 * SIDE - 1 - place))  # Mirrored beyond the edges
        columns = th.where(draws[:, 4:5] < 0.5, places[1], SIDE - 1 - places[1])
        rows = (draws[:, :1] * len(bank)).long() * SIDE + places[0]
        lines = bank.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        crops = (
            lines.transpose(1, 2).gather(3, columns[:, None, None].expand(-1, 3, x.shape[3], -1))[:, None].to(x.dtype) / 255
        )
        return crops if x.shape[2] == 3 else crops.mean(2, keepdim=True)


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

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        velocity = self.max_shift * (2 * draws[:, 5:7] - 1)
        crops = th.cat([self._crops(x, draws, frame * velocity) for frame in range(x.shape[1])], dim=1)
        return th.lerp(x, crops, self.alpha)
