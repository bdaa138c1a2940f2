"""Turn observations into pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from PIL import Image, ImageDraw, ImageFont

from sb3_visgen.common.images import image_shapes
from sb3_visgen.common.observations import to_entries


def newest_frame(observations: Any, space: spaces.Space, camera: int = 0) -> np.ndarray | None:
    """The last frame of one image of an observation, or of the first in a batch, as RGB bytes. None if it has no image."""
    shapes = image_shapes(space)
    if not shapes:
        return None
    key, shape = list(shapes.items())[camera]
    images = np.reshape(to_entries(observations)[key], (-1, *shape.space.shape))
    planes = shape.to_planes(th.tensor(images[:1]))[0].numpy()
    frame = planes[-3:] if shape.channels % 3 == 0 else planes[[-1] * 3]
    if frame.dtype != np.uint8:
        frame = 255 * (frame - frame.min()) / max(np.ptp(frame), 1e-9)
    return frame.transpose(1, 2, 0).astype(np.uint8)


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
