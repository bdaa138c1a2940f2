"""Read a user's folder of photos and videos."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".gif")


def _natural_order(path: Path) -> list[tuple[str, int]]:
    return [(text, int(number or 0)) for text, number in re.findall(r"(\D*)(\d*)", path.as_posix())]


def list_files(folder: str | os.PathLike, suffixes: tuple[str, ...]) -> list[Path]:
    """The files under ``folder`` with one of the suffixes, ``video2`` before ``video10``. Hidden ones are left out."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    files = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise FileNotFoundError(f"{folder} holds no file ending in {', '.join(suffixes)}.")
    return sorted(files, key=_natural_order)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Decoders raise many types, and few name the file.
        raise OSError(f"Cannot read {path}: {error}") from error


def read_photo(path: Path, min_side: int) -> Image.Image:
    """An upright RGB photo, shrunk until its shorter side is about ``min_side``."""
    with _reading(path), Image.open(path) as file:
        file.draft("RGB", (min_side, min_side))
        photo = ImageOps.exif_transpose(file)
        if photo.mode.startswith("I"):  # Pillow would clip 16 bits to white.
            photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
        photo = (photo.convert("RGBA") if photo.mode == "P" else photo).convert("RGB")
    return photo.reduce(max(min(photo.size) // min_side, 1))


def loop_video(path: Path, height: int, width: int) -> Iterator[np.ndarray]:
    """Resized RGB frames, for ever. One frame is in memory at a time."""
    import av

    while True:
        with _reading(path), av.open(str(path)) as container:
            frame = None
            for frame in container.decode(video=0):
                yield frame.to_ndarray(format="rgb24", width=width, height=height, interpolation="BILINEAR")
            if frame is None:
                raise ValueError("it has no frames")
