"""Pictures to put behind or over a scene. None is made by the generator of a test split."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch as th
from PIL import Image, ImageDraw, ImageOps

from sb3_visgen.storage.media import PHOTO_SUFFIXES, VIDEO_SUFFIXES, list_files, loop_video, read_photo

SIDE = 128
# Larger frames get enlarged textures, as more pixels would add no detail, and take gigabytes.
MAX_FRAME_SIDE = 96
_N_GENERATED = 1024
_FRAMES_PER_VIDEO, _FRAME_STEP = 16, 10


def dead_leaves(rng: np.random.Generator) -> Image.Image:
    """Overlapping polygons with power-law sizes, a simple model of the statistics of natural images."""
    base, spread = rng.uniform(20, 235, 3), rng.uniform(15, 90)
    image = Image.new("RGB", (SIDE, SIDE), tuple(base.astype(int).tolist()))
    draw = ImageDraw.Draw(image)
    n = int(rng.integers(10, 250))
    sizes = np.sort(SIDE * 0.04 / rng.uniform(0.003, 1, n) ** 0.6)[::-1]
    corners = rng.uniform(0, SIDE, (n, 1, 2)) + sizes[:, None, None] * rng.normal(size=(n, 4, 2))
    colors = (base + spread * (rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 3)))).clip(0, 255).astype(int)
    for polygon, color in zip(corners.reshape(n, 8).tolist(), colors.tolist(), strict=True):
        draw.polygon(polygon, fill=tuple(color))
    return image


def _colors(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From three standard normal values each. As in photos, brightness tends to vary more than hue."""
    mix = rng.normal(size=(3, 3)) * rng.uniform(0.05, 0.6) + np.array([[1.0], [0], [0]]) * rng.uniform(0.2, 1)
    base = rng.uniform(40, 215) + rng.uniform(10, 60) * rng.normal(size=3)
    return (base + rng.uniform(15, 75) * values @ mix).clip(0, 255).astype(np.uint8)


def _field(rng: np.random.Generator) -> np.ndarray:
    """Three planes of Gaussian noise whose power falls with frequency, beyond a random size of grain."""
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE) * np.exp(rng.normal(0, 0.4))) * SIDE
    spectrum = np.fft.rfft2(rng.normal(size=(3, SIDE, SIDE))) / (1 + (frequency / 20 ** rng.random()) ** rng.uniform(1, 6))
    field = np.fft.irfft2(spectrum).transpose(1, 2, 0)
    return (field - field.mean((0, 1))) / field.std((0, 1))


def _clouds(rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(_colors(_field(rng), rng))


def _patches(rng: np.random.Generator) -> Image.Image:
    field = _field(rng)
    return Image.fromarray(_colors(0.8 * np.sign(field - rng.normal(0, 0.5, 3)) + 0.2 * field, rng))


def _clutter(rng: np.random.Generator) -> Image.Image:
    """Boxes, discs and thin lines on a smooth ground, as in a room."""
    image = Image.fromarray(_colors(rng.normal(size=(3, 3, 3)), rng)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    draw, n = ImageDraw.Draw(image), int(rng.integers(5, 120))
    sizes = np.sort(4 / rng.uniform(0.005, 1, n) ** 0.6)[::-1, None] * np.exp(rng.normal(0, 0.7, (n, 2)))
    for size, color in zip(sizes, _colors(rng.normal(size=(n, 3)), rng).tolist(), strict=True):
        centre, kind = rng.uniform(0, SIDE, 2), rng.random()
        if kind < 0.7:
            (draw.rectangle if kind < 0.55 else draw.ellipse)([*(centre - size / 2), *(centre + size / 2)], tuple(color))
        else:
            draw.line([*centre, *(centre + 25 * rng.normal(size=2))], tuple(color), int(rng.integers(1, 4)))
    return image


_FAMILIES = (dead_leaves, _clouds, _patches, _clutter)


def _from_folder(folder: str, rng: np.random.Generator) -> Iterator[Image.Image]:
    files = list_files(folder, PHOTO_SUFFIXES + VIDEO_SUFFIXES)
    for file in (files[index] for index in rng.permutation(len(files))):
        if file.suffix.lower() in VIDEO_SUFFIXES:
            frames = itertools.islice(loop_video(file, SIDE, SIDE), 0, _FRAMES_PER_VIDEO * _FRAME_STEP, _FRAME_STEP)
            yield from map(Image.fromarray, frames)
        else:
            yield ImageOps.fit(read_photo(file, SIDE), (SIDE, SIDE))


@lru_cache(maxsize=4)
def _read_textures(folder: str | None, max_images: int, side: int, device: th.device) -> th.Tensor:
    rng = np.random.default_rng(1)
    generated = (_FAMILIES[index % len(_FAMILIES)](rng) for index in range(_N_GENERATED))
    images = itertools.islice(generated if folder is None else _from_folder(folder, rng), max_images)
    resized = (np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) for image in images)
    return th.from_numpy(np.stack(list(resized))).movedim(3, 1).contiguous().to(device)


def read_textures(folder: str | None, max_images: int, side: int, device: th.device) -> th.Tensor:
    """Bytes of shape (images, 3, side, side), generated or from a folder of photos and videos."""
    return _read_textures(folder, max_images, side, device)  # The compiler looks through a cache, but not through this.
