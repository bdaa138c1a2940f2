"""The bank of pictures that go behind or over a scene. They are generated, or read from a folder."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch as th
from PIL import Image, ImageOps

from sb3_visgen.augmentations.base import Augmentation
from sb3_visgen.augmentations.textures import SIDE, clouds, clutter, dead_leaves, patches, tiles
from sb3_visgen.checks import as_count
from sb3_visgen.storage.media import PHOTO_SUFFIXES, VIDEO_SUFFIXES, list_files, loop_video, read_photo

_FRAMES_PER_VIDEO, _FRAME_STEP = 16, 10


class _Collection(NamedTuple):
    """Which pictures a bank holds: a folder's files with these suffixes, or else so many by these painters in turn."""

    suffixes: tuple[str, ...]
    painters: Sequence[Callable[[np.random.Generator], Image.Image]]
    n_painted: int
    seed: int


_COLLECTIONS = {
    "overlays": _Collection(PHOTO_SUFFIXES, [dead_leaves], n_painted=256, seed=0),
    "backgrounds": _Collection(
        PHOTO_SUFFIXES + VIDEO_SUFFIXES, [dead_leaves, clouds, patches, clutter, tiles], n_painted=1024, seed=1
    ),
}


def _pictures_of(collection: _Collection, folder: str | None) -> Iterator[Image.Image]:
    """In a random order that is always the same."""
    rng = np.random.default_rng(collection.seed)
    if folder is None:
        for paint in itertools.islice(itertools.cycle(collection.painters), collection.n_painted):
            yield paint(rng)
        return
    files = list_files(folder, collection.suffixes)
    for index in rng.permutation(len(files)):
        file = files[index]
        if file.suffix.lower() in VIDEO_SUFFIXES:
            frames = itertools.islice(loop_video(file, SIDE, SIDE), 0, _FRAMES_PER_VIDEO * _FRAME_STEP, _FRAME_STEP)
            yield from map(Image.fromarray, frames)
        else:
            yield ImageOps.fit(read_photo(file, SIDE), (SIDE, SIDE))


@lru_cache(maxsize=6)
def _cached_bank(collection: str, folder: str | None, max_images: int, side: int, device: th.device) -> th.Tensor:
    pictures = itertools.islice(_pictures_of(_COLLECTIONS[collection], folder), max_images)
    resized = (picture.resize((side, side), Image.Resampling.BILINEAR) for picture in pictures)
    planes = [np.ascontiguousarray(np.asarray(picture).transpose(2, 0, 1)) for picture in resized]
    return th.from_numpy(np.stack(planes)).to(device)


def _bank(collection: str, folder: str | None, max_images: int, side: int, device: th.device) -> th.Tensor:
    """The compiler looks through a cache, but can be told to take this function's result as a constant."""
    return _cached_bank(collection, folder, max_images, side, device)


class PictureAugmentation(Augmentation):
    """An augmentation with a bank of pictures. It is read at first use, so that a saved agent loads without the folder."""

    _collection: str

    def __init__(
        self, folder: str | os.PathLike | None, max_images: int, p: float, frame_channels: int, rng: np.random.Generator | None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.folder = None if folder is None else os.fspath(folder)
        self.max_images = as_count("max_images", max_images)
        th.compiler.assume_constant_result(_bank)  # As a decorator, it would import the compiler with this module.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        th.compiler.assume_constant_result(_bank)

    def prepare(self) -> None:
        if self.folder is not None:
            self._pictures(SIDE, th.device("cpu"))

    def _pictures(self, side: int, device: th.device) -> th.Tensor:
        """Bytes of shape (pictures, 3, side, side). All augmentations with the same options share them."""
        return _bank(self._collection, self.folder, self.max_images, side, device)
