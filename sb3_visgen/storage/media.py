"""Read a user's folder of photos and videos."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sb3_visgen.storage.files import walk_files

_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".avif", *_HEIF_SUFFIXES)
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".gif")
# What data sets, file browsers and photo libraries keep beside pictures
_NOTE_SUFFIXES = ("", ".txt", ".md", ".json", ".csv", ".xml", ".yml", ".yaml", ".db", ".ini", ".aae", ".xmp")


def _natural_order(path: Path) -> list[tuple[str, Decimal]]:
    """A point parts two numbers, except in the seconds of ``time.time()``."""
    return [(text, Decimal(number or 0)) for text, number in re.findall(r"(\D*)(\d{9,}\.\d+|\d*)", path.as_posix())]


def list_files(folder: str | os.PathLike, suffixes: tuple[str, ...]) -> list[Path]:
    """
    The files under ``folder`` with one of the suffixes, ``video2`` before ``video10``.

    Hidden files and notes are left out, and any other file with a warning.
    """
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    files, skipped = [], []
    for path in walk_files(folder):
        if path.suffix.lower() in suffixes:
            files.append(path)
        elif path.suffix.lower() not in _NOTE_SUFFIXES or not path.exists():
            skipped.append(path.name)
    if not files:
        raise FileNotFoundError(f"{folder} holds no file ending in {', '.join(suffixes)}.")
    if skipped:
        examples = ", ".join(skipped[:3]) + (" and others" if len(skipped) > 3 else "")
        warnings.warn(
            f"Leaving out {len(skipped)} files of {folder}: {examples}. Only {', '.join(suffixes)} are read.", stacklevel=2
        )
    return sorted(files, key=_natural_order)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A block in which any error is one of reading that file."""
    try:
        yield
    except Exception as error:  # Decoders raise many types, and few name the file.
        raise OSError(f"Cannot read {path}: {error}") from error


def _to_8_bits(photo: Image.Image) -> Image.Image:
    """Pillow would clip, not scale. Floats and 32-bit integers do not say what white is, so the brightest value decides."""
    values = np.asarray(photo, np.float32)
    low, high = values.min(), values.max()
    for white in (65535,) if photo.mode.startswith("I;16") else (1, 255, 65535):
        if -high / 2 <= low and high <= 1.5 * white:  # Sharpening and resizing overshoot.
            return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    raise ValueError(f"its values go from {low:g} to {high:g}, and not from 0 to 1, 255 or 65535")


def read_photo(path: Path, min_side: int) -> Image.Image:
    """An upright RGB photo, shrunk until its shorter side is about ``min_side``."""
    if path.suffix.lower() in _HEIF_SUFFIXES:
        from pillow_heif import register_heif_opener

        register_heif_opener()
    with reading(path), Image.open(path) as file:
        file.draft("RGB", (min_side, min_side))
        photo = ImageOps.exif_transpose(file)
        if photo.mode.startswith(("I", "F")):
            photo = _to_8_bits(photo)
        photo = (photo.convert("RGBA") if photo.mode == "P" else photo).convert("RGB")
    return photo.reduce(max(min(photo.size) // min_side, 1))


def _upright(frame: Any, size: tuple[int, int] | None) -> np.ndarray:
    """Cameras store their sensor's picture, and a matrix that turns or mirrors it: (x, y) goes to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    height, width = size or (None, None)
    if abs(b) > abs(a):
        pixels = frame.to_ndarray(format="rgb24", width=height, height=width, interpolation="BILINEAR").swapaxes(0, 1)
        across, down = c, b
    else:
        pixels = frame.to_ndarray(format="rgb24", width=width, height=height, interpolation="BILINEAR")
        across, down = a, d
    return np.ascontiguousarray(pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])


@contextmanager
def _open_video(path: Path) -> Iterator[Any]:
    import av

    # Titles and comments may be in any encoding. PyAV 19 accepts that by itself, but needs Python 3.11.
    options: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with reading(path), av.open(str(path), **options) as container:
        if not container.streams.video:
            raise ValueError("it has no video track")
        yield container


def frame_times(path: Path) -> list[int]:
    """When each frame of a video is shown, in the file's own unit. None is decoded."""
    with _open_video(path) as container:
        packets = (packet for packet in container.demux(video=0) if packet.size)
        times = sorted((packet.dts or 0) if packet.pts is None else packet.pts for packet in packets)
        if not times:
            raise ValueError("it has no frames")
        return times


def read_video(path: Path, size: tuple[int, int] | None = None, start: int | None = None) -> Iterator[np.ndarray]:
    """
    Upright RGB frames. One is in memory at a time.

    :param size: The height and width to resize them to
    :param start: One of the :func:`frame_times`, at which to begin
    """
    with _open_video(path) as container:
        if start is not None:
            container.seek(start, stream=container.streams.video[0])
        frame = None
        for frame in container.decode(video=0):
            if start is None or frame.pts is None or frame.pts >= start:
                yield _upright(frame, size)
        if frame is None and start is None:
            raise ValueError("it has no frames")


def loop_video(path: Path, height: int, width: int) -> Iterator[np.ndarray]:
    """The frames of :func:`read_video`, for ever."""
    while True:
        yield from read_video(path, (height, width))
