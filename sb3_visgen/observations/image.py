"""One image of an observation: what it holds, how its axes lie, and its range."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.checks import as_count
from sb3_visgen.observations.kinds import COLOR

# A wider range is a space's way to say that it has no bounds.
MAX_RANGE = 2**24

ValueRange = tuple[float, float]


def color_channels(frame_channels: int) -> int:
    """How many of a frame's channels are colour. They come first, and the others, such as depth, only move."""
    return 3 if frame_channels >= 3 else 1


def is_byte_image(space: spaces.Space) -> bool:
    """Whether SB3 takes it for an image, and so transposes it and divides it by 255."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3 or space.dtype != np.uint8:
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


@dataclass(frozen=True)
class ImageSpec:
    """
    The meaning of an image's axes and values. :meth:`infer` makes one.

    :param key: Its key in the observation
    :param space: Of shape (H, W), (C, H, W), (H, W, C), (T, C, H, W) or (T, H, W, C)
    :param kind: ``color``, ``depth`` or ``segmentation``
    :param channels_first: Whether C comes before H and W
    :param channels: Of all frames together
    :param frame_channels: Of one frame
    :param frames_are_guessed: Whether neither the shape, a wrapper nor the user has told ``frame_channels``
    :param value_range: Black and white, if the user has told them
    """

    key: str
    space: spaces.Box
    kind: str
    channels_first: bool
    height: int
    width: int
    channels: int
    frame_channels: int
    frames_are_guessed: bool
    value_range: ValueRange | None

    @classmethod
    def infer(
        cls,
        space: spaces.Space,
        channels_first: bool | None = None,
        frame_channels: int | None = None,
        kind: str = COLOR,
        value_range: ValueRange | None = None,
        key: str = "observation",
    ) -> "ImageSpec":
        """By default the shortest axis holds the channels, and frames are RGB if they can be, and else grey."""
        if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
            raise ValueError(f"An image must be a Box with two to four axes, but {key!r} is {space}. Check `image_keys`.")
        channels_first = _has_channels_first(space.shape, channels_first)
        first, middle, last = (1, *space.shape)[-3:]
        channels, height, width = (first, middle, last) if channels_first else (last, first, middle)
        if len(space.shape) == 4:
            frame_channels = frame_channels or channels
            channels *= space.shape[0]
        is_guessed = frame_channels is None
        if frame_channels is None:
            frame_channels = 3 if kind == COLOR and channels % 3 == 0 else 1
        if channels % as_count("frame_channels", frame_channels):
            raise ValueError(f"`frame_channels={frame_channels}` does not divide the {channels} channels of {key!r}.")
        value_range = None if value_range is None else _as_range(value_range)
        return cls(key, space, kind, channels_first, height, width, channels, frame_channels, is_guessed, value_range)

    def warn_if_ambiguous(self) -> None:
        """For code that changes colours, which alone has to be sure of the frames."""
        if self.frames_are_guessed and self.n_colors == 1 and self.channels % 4 == 0:
            warnings.warn(
                f"An image with {self.channels} channels may be grey frames or RGB-D, and is treated as grey frames. "
                "Set `frame_channels` to 1 (grey) or 4 (RGB-D).",
                stacklevel=2,
            )

    @property
    def n_frames(self) -> int:
        return self.channels // self.frame_channels

    @property
    def n_colors(self) -> int:
        """The colour channels at the start of each frame: 3, 1, or 0 in depth and segmentations."""
        return color_channels(self.frame_channels) if self.kind == COLOR else 0

    @property
    def is_all_color(self) -> bool:
        return self.n_colors == self.frame_channels

    def is_color(self, device: th.device | None = None) -> th.Tensor:
        """Which planes are colour, as (channels, 1, 1)."""
        return (th.arange(self.channels, device=device) % self.frame_channels < self.n_colors).view(-1, 1, 1)

    def bounds(self) -> tuple[th.Tensor, th.Tensor]:
        """The space's lowest and highest image, each as a batch of one in planes."""
        low, high = (self.to_planes(th.tensor(bound[None]).float()) for bound in (self.space.low, self.space.high))
        return low, high

    def black_and_white(self) -> ValueRange | None:
        """The range of the colour channels, or None if it is not known."""
        if self.value_range is not None or not self.n_colors:
            return self.value_range
        low, high = (bound[0, self.is_color().flatten()] for bound in self.bounds())
        black, white = low.min().item(), high.max().item()
        return (black, white) if 0 < white - black < MAX_RANGE else None

    def color_range(self, scaled: bool = False) -> ValueRange:
        """Black and white, or an error. ``scaled`` is for images that SB3 has preprocessed, and so has divided if bytes."""
        if (found := self.black_and_white()) is None:
            raise ValueError(
                f"Cannot tell black and white from the bounds of {self.key!r}, {self.space}. "
                "Set `value_range`, or name it in `depth_keys` if it is no picture."
            )
        return (found[0] / 255, found[1] / 255) if scaled and is_byte_image(self.space) else found

    def to_planes(self, images: th.Tensor) -> th.Tensor:
        """From a batch with this image's axes to (batch, frames * channels, height, width)."""
        if not self.channels_first:
            images = images.permute((0, 3, 1, 2) if images.dim() == 4 else (0, 1, 4, 2, 3))
        return images.reshape(-1, self.channels, *images.shape[-2:])

    def from_planes(self, planes: th.Tensor) -> th.Tensor:
        """The inverse of :meth:`to_planes`. Height and width may have changed."""
        if len(self.space.shape) == 2:
            return planes[:, 0]
        if len(self.space.shape) == 3:
            images = planes.reshape(-1, self.channels, *planes.shape[-2:])
            return images if self.channels_first else images.permute(0, 2, 3, 1)
        n_stacked = self.space.shape[0]
        images = planes.reshape(-1, n_stacked, self.channels // n_stacked, *planes.shape[-2:])
        return images if self.channels_first else images.permute(0, 1, 3, 4, 2)


def _has_channels_first(shape: tuple[int, ...], stated: bool | None) -> bool:
    if len(shape) == 2:
        return True
    if stated is not None:
        if stated not in (True, False):
            raise ValueError(f"`channels_first` must be True or False, got {stated!r}.")
        return stated
    first, middle, last = shape[-3:]
    if first == last or middle <= min(first, last):
        raise ValueError(f"Cannot tell which axis of shape {shape} holds the channels. Set `channels_first`.")
    return first < last


def _as_range(value: Any) -> ValueRange:
    try:
        black, white = np.array(value, float).tolist()
        if 0 < white - black < MAX_RANGE:
            return black, white
    except (TypeError, ValueError):
        pass
    raise ValueError(f"`value_range` must be two finite numbers, black and then a higher white, got {value!r}.")
