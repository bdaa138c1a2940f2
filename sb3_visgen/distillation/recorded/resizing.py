"""Bring frames of any size, layout and range to those of an agent's image."""

from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.distillation.recorded.inference import lies_within, usual_range
from sb3_visgen.observations.image import ImageSpec, ValueRange
from sb3_visgen.observations.spec import MIN_IMAGE_SIDE

_LUMA = (0.299, 0.587, 0.114)
# Colours that are never negative are on another scale than seen ones of which this share is.
_NEGATIVE_SHARE = 0.2


class WrongRange(NamedTuple):
    """
    :param found: The lowest and the highest colour of the footage
    :param taken_as: What seem to be its black and white
    :param wanted: The agent's black and white
    """

    found: ValueRange
    taken_as: ValueRange
    wanted: ValueRange


def own_range(image: ImageSpec) -> ValueRange:
    """Black and white, as a front end takes them."""
    return image.black_and_white() or (0.0, 1.0)


def split_stacks(images: np.ndarray, image: ImageSpec) -> th.Tensor:
    """A batch in the agent's layout, as floats of (batch, frames, channels, height, width)."""
    return image.to_planes(th.from_numpy(images.astype(np.float32))).unflatten(1, (image.n_frames, -1))


def unit_frames(images: np.ndarray, image: ImageSpec) -> th.Tensor:
    """The newest frame of each of a batch in the agent's layout, in [0, 1], as (batch, colours, height, width)."""
    black, white = own_range(image)
    return ((split_stacks(images, image)[:, -1, : image.n_colors] - black) / (white - black)).clamp(0, 1)


def split_any(rows: np.ndarray, image: ImageSpec) -> np.ndarray:
    """Single frames or whole stacks in any layout, as (rows, frames, channels, height, width)."""
    shape = rows.shape[1:]
    mismatch = (
        f"The agent observes {image.key!r} in the shape {image.space.shape}, but each row of the footage has {shape}. The "
        "first axis must count the frames, each in grey, RGB or RGBA, or else the agent's whole stacks."
    )
    if len(shape) not in (2, 3, 4):
        raise ValueError(mismatch)
    if len(shape) == 2:
        rows = rows[:, None]
    elif not (image.channels_first if shape == image.space.shape else shape[-3] < shape[-1]):
        rows = np.moveaxis(rows, -1, -3)
    channels, height, width = rows.shape[-3:]
    if rows.ndim == 4:
        is_own = (channels, height, width) == (image.channels, image.height, image.width)
        is_stack = is_own or channels not in (1, 3, 4, image.frame_channels)
        rows = rows[:, None] if not is_stack or channels % image.n_frames else np.stack(np.split(rows, image.n_frames, 1), 1)
    is_picture = min(height, width) >= min(MIN_IMAGE_SIDE, image.height, image.width)
    allowed = (image.frame_channels, *((1, 3, 4) if image.n_colors else ()))
    if not is_picture or rows.shape[1] not in (1, image.n_frames) or rows.shape[2] not in allowed:
        raise ValueError(mismatch)
    return rows


def resized(stacks: np.ndarray, image: ImageSpec) -> tuple[th.Tensor, th.Tensor]:
    """
    What :func:`split_any` gives, at the agent's size: its colours, and those of its other channels that the agent takes.

    Depth and labels are not blended.
    """
    n_given, size = stacks.shape[2], (image.height, image.width)
    n_colors = image.n_colors if n_given == image.frame_channels else min(n_given, 3)
    n_channels = n_given if n_given == image.frame_channels else n_colors
    frames = th.from_numpy(np.array(stacks[:, :, :n_channels], np.float32, order="C")).flatten(0, 1)
    colors = frames[:, :n_colors]
    if not colors.isfinite().all():
        raise ValueError(f"The colours of {image.key!r} in the footage hold NaN or infinity.")
    if frames.shape[-2:] != size:
        frames = F.interpolate(frames, size, mode="nearest-exact")
        colors = F.interpolate(colors, size, mode="bilinear", antialias=True) if n_colors else frames[:, :0]
    if n_colors > image.n_colors:
        colors = (colors * colors.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    colors = colors.expand(-1, image.n_colors, -1, -1)
    return colors.unflatten(0, stacks.shape[:2]), frames[:, n_colors:].unflatten(0, stacks.shape[:2])


def find_wrong_range(colors: th.Tensor, seen: th.Tensor, image: ImageSpec) -> WrongRange | None:
    """None if the colours of some footage are on the scale of the seen ones."""
    found, wanted = (colors.min().item(), colors.max().item()), own_range(image)
    (low, high), known, step = found, (seen.min().item(), seen.max().item()), wanted[1] / 255
    if low < high and lies_within(found, (-step, step)) and not lies_within(known, (-step, step)):
        return WrongRange(found, (0.0 if lies_within(found, (0, step)) else -step, step), wanted)
    if low < high and low >= 0 and lies_within(found, (0, 1)) and (seen < 0).float().mean() > _NEGATIVE_SHARE:
        return WrongRange(found, (0.0, 1.0), wanted)
    if lies_within(found, wanted) or lies_within(found, known):
        return None
    of_more_bits = (0.0, 2.0 ** int(high).bit_length() - 1) if low >= 0 and high > 255 else None
    return WrongRange(found, usual_range(low, high) or of_more_bits or (low, max(high, low + 1)), wanted)
