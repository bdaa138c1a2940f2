"""Tell images from other observations, and their channels from their frames."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.common.checks import as_count, check_choice
from sb3_visgen.common.observations import space_entries

_MIN_IMAGE_SIDE = 16
# A wider range is a space's way to say that it has no bounds.
MAX_RANGE = 2**24


def find_image_keys(space: spaces.Space, image_keys: Sequence[str] | None = None) -> list[str]:
    """The given keys, checked, or else those of Boxes with two to four axes of which two are long enough."""
    entries = space_entries(space)
    if image_keys is None:
        shapes = {key: entry.shape for key, entry in entries.items() if isinstance(entry, spaces.Box)}
        return [key for key, shape in shapes.items() if len(shape) in (2, 3, 4) and sorted(shape)[-2] >= _MIN_IMAGE_SIDE]
    for key in image_keys:
        check_choice("observation key", key, entries)
    return list(image_keys)


class ImageShape:
    """
    The meaning of an image's axes.

    :param space: Of shape (H, W), (C, H, W), (H, W, C), (T, C, H, W) or (T, H, W, C)
    :param channels_first: Whether C comes before H and W. By default, C is the shortest of the three.
    :param frame_channels: Channels of one frame, where the shape does not tell
    """

    def __init__(self, space: spaces.Space, channels_first: bool | None = None, frame_channels: int | None = None) -> None:
        if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
            raise ValueError(f"An image must be a Box with two to four axes, got {space}. Check `image_keys`.")
        first, middle, last = (1, *space.shape)[-3:]
        if len(space.shape) == 2:
            channels_first = True
        elif channels_first is None:
            if min(first, last) >= min(middle, max(first, last)):
                raise ValueError(f"Cannot tell which axis of shape {space.shape} holds the channels. Set `channels_first`.")
            channels_first = first < last
        self.space = space
        self.channels_first = channels_first
        channels, self.height, self.width = (first, middle, last) if channels_first else (last, first, middle)
        self.channels = channels
        if len(space.shape) == 4:
            self.channels *= space.shape[0]
            frame_channels = frame_channels or channels
        if frame_channels is not None and self.channels % as_count("frame_channels", frame_channels):
            raise ValueError(f"`frame_channels={frame_channels}` does not divide the image's {self.channels} channels.")
        self._frame_channels = frame_channels

    def frame_channels(self) -> int:
        """Channels of one frame. Only code that works frame by frame asks, so only it warns about a guess."""
        if self._frame_channels is not None:
            return self._frame_channels
        if self.channels % 3 == 0:
            return 3
        if self.channels % 4 == 0:
            warnings.warn(
                f"An image with {self.channels} channels may be grey frames or RGB-D, and is treated as grey frames. "
                "Set `frame_channels` to 1 (grey) or 4 (RGB-D).",
                stacklevel=2,
            )
        return 1

    def bounds(self) -> tuple[th.Tensor, th.Tensor]:
        """The space's lowest and highest image, each as a batch of one in planes."""
        low, high = (self.to_planes(th.tensor(bound[None].astype(np.float32))) for bound in (self.space.low, self.space.high))
        return low, high

    def black_and_white(self, frame_channels: int) -> tuple[float, float] | None:
        """The range of the colour channels, which leaves depth out, or None if it is unbounded."""
        low, high = (bound.unflatten(1, (-1, frame_channels))[:, :, :3] for bound in self.bounds())
        black, white = low.min().item(), high.max().item()
        return (black, white) if white - black < MAX_RANGE else None

    def to_planes(self, images: th.Tensor) -> th.Tensor:
        """From a batch in this layout to (batch, frames * channels, height, width)."""
        if not self.channels_first:
            images = images.movedim(-1, -3)
        return images.reshape(images.shape[0], -1, *images.shape[-2:])

    def from_planes(self, planes: th.Tensor) -> th.Tensor:
        """The inverse of :meth:`to_planes`. Height and width may have changed."""
        if len(self.space.shape) == 2:
            return planes[:, 0]
        images = planes.reshape(planes.shape[0], *self.space.shape[:-3], -1, *planes.shape[-2:])
        return images if self.channels_first else images.movedim(-3, -1)


def image_shapes(
    space: spaces.Space,
    channels_first: bool | None = None,
    frame_channels: int | Mapping[str, int] | None = None,
    image_keys: Sequence[str] | None = None,
) -> dict[str, ImageShape]:
    """The shape of each image in an observation space. The arguments are those of ``VisGenExtractor``."""
    keys = find_image_keys(space, image_keys)
    if not isinstance(frame_channels, Mapping):
        frame_channels = {} if frame_channels is None else dict.fromkeys(keys, frame_channels)
    find_image_keys(space, list(frame_channels))
    return {key: ImageShape(space_entries(space)[key], channels_first, frame_channels.get(key)) for key in keys}


def layout_options(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """From an extractor's arguments, those of :func:`image_shapes`."""
    return {key: (arguments or {}).get(key) for key in ("channels_first", "frame_channels", "image_keys")}
