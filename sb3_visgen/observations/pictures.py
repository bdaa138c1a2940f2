"""Turn observations into pictures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw, ImageFont

from sb3_visgen.observations.entries import to_entries
from sb3_visgen.observations.image import ImageSpec, ValueRange
from sb3_visgen.observations.spec import ObservationSpec


def split_frames(values: np.ndarray, image: ImageSpec) -> np.ndarray:
    """One image as (frames, height, width, channels), oldest first."""
    planes = values if image.channels_first else np.moveaxis(values, -1, -3)
    return np.moveaxis(planes.reshape(image.n_frames, -1, image.height, image.width), 1, -1)


def join_frames(frames: np.ndarray, image: ImageSpec) -> np.ndarray:
    """The inverse of :func:`split_frames`."""
    planes = np.moveaxis(frames, -1, 1).reshape(*image.space.shape[:-3], -1, image.height, image.width)
    return (planes if image.channels_first else np.moveaxis(planes, -3, -1)).reshape(image.space.shape)


def main_image(images: Mapping[str, ImageSpec]) -> ImageSpec | None:
    """The one to show: the first in colour, or else the first."""
    in_color = [image for image in images.values() if image.n_colors]
    return next(iter(in_color or images.values()), None)


def picture(observations: Any, image: ImageSpec, like: Any = None) -> np.ndarray:
    """
    The last frame of one image of an observation, or of the first in a batch, as RGB bytes.

    :param like: Other observations, whose values give black and white where the space does not. A changed picture can so be
        shown on the scale of its original.
    """
    frame = _last_frame(observations, image)
    if frame.dtype == np.uint8 and image.black_and_white() == (0, 255):
        return frame
    black, white = _shown_range(frame if like is None else _last_frame(like, image), image)
    unit = np.nan_to_num((frame.astype(float) - black) / max(white - black, 1e-9))
    return (255 * unit.clip(0, 1)).round().astype(np.uint8)


def _last_frame(observations: Any, image: ImageSpec) -> np.ndarray:
    """As (height, width, 3). Of an image that is not RGB, the first channel is shown in grey."""
    values = np.reshape(to_entries(observations)[image.key], (-1, *image.space.shape))[0]
    channels = [0, 1, 2] if image.n_colors == 3 else [0, 0, 0]
    return split_frames(values, image)[-1][..., channels]


def _shown_range(frame: np.ndarray, image: ImageSpec) -> ValueRange:
    """Depth, and colours whose bounds say little about them, go from their own lowest to their own highest."""
    black, white = image.black_and_white() or (0.0, 0.0)
    finite = frame[np.isfinite(frame)].astype(float)
    if not finite.size:
        return black, white
    bounds_fit = (white - black) / 100 < np.abs(finite).max() < 2 * max(white, -black)
    return (black, white) if bounds_fit else (finite.min(), finite.max())


def newest_frame(observations: Any, space: spaces.Space) -> np.ndarray | None:
    """The :func:`picture` of an observation's main image, or None if it has none."""
    image = main_image(ObservationSpec.infer(space).images)
    return None if image is None else picture(observations, image)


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
