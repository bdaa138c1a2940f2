"""Turn observations into pictures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw, ImageFont

from sb3_visgen.observations.entries import to_entries
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.spec import ObservationSpec


def split_frames(image: np.ndarray, shape: ImageSpec) -> np.ndarray:
    """One image as (frames, height, width, channels), oldest first."""
    planes = image if shape.channels_first else np.moveaxis(image, -1, -3)
    return np.moveaxis(planes.reshape(shape.n_frames, -1, shape.height, shape.width), 1, -1)


def join_frames(frames: np.ndarray, shape: ImageSpec) -> np.ndarray:
    """The inverse of :func:`split_frames`."""
    planes = np.moveaxis(frames, -1, 1).reshape(*shape.space.shape[:-3], -1, shape.height, shape.width)
    return (planes if shape.channels_first else np.moveaxis(planes, -3, -1)).reshape(shape.space.shape)


def main_image(shapes: Mapping[str, ImageSpec]) -> ImageSpec | None:
    """The one to show: the first in colour, or else the first."""
    return max(shapes.values(), key=lambda shape: shape.n_colors > 0, default=None)


def picture(observations: Any, shape: ImageSpec) -> np.ndarray:
    """The last frame of one image of an observation, or of the first in a batch, as RGB bytes."""
    image = np.reshape(to_entries(observations)[shape.key], (-1, *shape.space.shape))[0]
    frame = split_frames(image, shape)[-1][..., [0, 1, 2] if shape.n_colors == 3 else [0, 0, 0]]
    black, white = shape.black_and_white() or (0.0, 0.0)
    if frame.dtype == np.uint8 and (black, white) == (0, 255):
        return frame
    frame = frame.astype(float)
    finite = frame[np.isfinite(frame)]
    # Depth, and colours whose bounds say little about them, go from their own lowest to their own highest.
    if finite.size and not (white - black) / 100 < np.abs(finite).max() < 2 * max(white, -black):
        black, white = finite.min(), finite.max()
    return (255 * np.nan_to_num((frame - black) / max(white - black, 1e-9)).clip(0, 1)).round().astype(np.uint8)


def newest_frame(observations: Any, space: spaces.Space) -> np.ndarray | None:
    """The :func:`picture` of an observation's main image, or None if it has none."""
    shape = main_image(ObservationSpec.infer(space).images)
    return None if shape is None else picture(observations, shape)


def captioned_grid(rows: Sequence[Sequence[tuple[str, np.ndarray]]], height: int = 168) -> Image.Image:
    """Lay out rows of (caption, RGB frame), each scaled to ``height``, on white."""
    font, gap = ImageFont.load_default(13), 6
    caption_height = 16 * max(caption.count("\n") + 1 for row in rows for caption, _ in row) + 4
    width = max(round(frame.shape[1] * height / frame.shape[0]) for row in rows for _, frame in row)
    cell_width, cell_height = width + gap, height + caption_height + gap
    sheet = Image.new("RGB", (gap + cell_width * max(map(len, rows)), gap + cell_height * len(rows)), "white")
    for row_index, row in enumerate(rows):
        for column, (caption, frame) in enumerate(row):
            left, top = gap + column * cell_width, gap + row_index * cell_height
            ImageDraw.Draw(sheet).text((left, top), caption, "black", font, spacing=3)
            size = (round(frame.shape[1] * height / frame.shape[0]), height)
            sheet.paste(Image.fromarray(frame).resize(size, Image.Resampling.NEAREST), (left, top + caption_height))
    return sheet
