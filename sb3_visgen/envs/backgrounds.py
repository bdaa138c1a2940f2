"""Moving backgrounds from videos and photos."""

import itertools
import os
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

from sb3_visgen.storage.media import PHOTO_SUFFIXES, VIDEO_SUFFIXES, list_files, loop_video, read_photo

# The CC0 and public-domain photos that scikit-image bundles.
_STOCK_PHOTOS = (
    "astronaut.png coffee.png chelsea.png rocket.jpg hubble_deep_field.jpg camera.png brick.png grass.png gravel.png"
)
_CHECKED_AT_ONCE = 200


def _pan(path: Path, height: int, width: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """A window that drifts and zooms over a photo."""
    photo = read_photo(path, 2 * max(height, width))
    phases, speeds = rng.uniform(0, 2 * np.pi, 3), rng.uniform(0.03, 0.1, 3)
    for step in itertools.count():
        zoom, across, down = 0.5 + 0.49 * np.sin(phases + step * speeds)
        scale = (0.5 + 0.2 * zoom) * min(photo.width / width, photo.height / height)
        left, top = across * (photo.width - scale * width), down * (photo.height - scale * height)
        box = (left, top, left + scale * width, top + scale * height)
        yield np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR, box))


class Backgrounds:
    """
    A numbered set of endless clips.

    :param folder: Videos and photos at any depth, or None for scikit-image's photos. The first 200 files are
        checked at once, and the others when they are played.
    """

    def __init__(self, folder: str | os.PathLike | None) -> None:
        if folder is None:
            self._files = [Path(str(files("skimage") / "data" / name)) for name in _STOCK_PHOTOS.split()]
        else:
            self._files = list_files(folder, VIDEO_SUFFIXES + PHOTO_SUFFIXES)
            for index in range(min(len(self), _CHECKED_AT_ONCE)):
                next(self.play(index, 16, 16, np.random.default_rng(0)))

    def __len__(self) -> int:
        return len(self._files)

    def play(self, index: int, height: int, width: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The RGB frames of clip ``index``, which wraps around."""
        path = self._files[index % len(self)]
        return loop_video(path, height, width) if path.suffix.lower() in VIDEO_SUFFIXES else _pan(path, height, width, rng)
