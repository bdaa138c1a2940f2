"""Bring images, as SB3 hands them to an extractor, to (batch, frames * channels, height, width) in [0, 1]."""

import warnings

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_visgen._checks import as_count

_MIN_IMAGE_SIDE = 16


def looks_like_image(space: spaces.Space) -> bool:
    """Whether a space is a Box of two to four axes, two of them long enough to be an image's."""
    return isinstance(space, spaces.Box) and len(space.shape) in (2, 3, 4) and sorted(space.shape)[-2] >= _MIN_IMAGE_SIDE


class ImageLayout(nn.Module):
    """
    Reorder and scale one image observation.

    :param space: Of shape (H, W), (C, H, W), (H, W, C), (T, C, H, W) or (T, H, W, C)
    :param channels_first: Whether C comes before H and W. By default, C is the shortest of the three.
    :param frame_channels: Channels of one frame, where the shape does not tell
    """

    divisor: th.Tensor | None

    def __init__(self, space: spaces.Space, channels_first: bool | None, frame_channels: int | None) -> None:
        super().__init__()
        if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
            raise ValueError(f"An image must be a Box with two to four axes, got {space}. Check `image_keys`.")
        self._shape = space.shape
        if channels_first is None and len(space.shape) > 2:
            first, middle, last = space.shape[-3:]
            if min(first, last) >= min(middle, max(first, last)):
                raise ValueError(
                    f"Cannot tell which axis of an image of shape {space.shape} holds the channels. "
                    "Set `channels_first` in `features_extractor_kwargs`."
                )
            channels_first = first < last
        self._channels_last = len(space.shape) > 2 and not channels_first

        low, high = (self._reorder(th.tensor(bound[None].astype(np.float32))) for bound in (space.low, space.high))
        _, self.channels, self.height, self.width = high.shape
        if frame_channels is None and len(space.shape) == 4:
            frame_channels = self.channels // space.shape[0]
        if frame_channels is not None and self.channels % as_count("frame_channels", frame_channels):
            raise ValueError(f"`frame_channels={frame_channels}` does not divide the image's {self.channels} channels.")
        self._frame_channels = frame_channels

        # SB3 scales what it recognises as an image. Signed and unbounded channels are taken to be normalised already.
        low, high = low.amin((2, 3), keepdim=True), high.amax((2, 3), keepdim=True)
        divisor = th.where((low == 0) & (high > 0) & (high < 2**24), high, 1.0)
        needed = not is_image_space(space) and bool((divisor != 1).any())
        self.register_buffer("divisor", divisor if needed else None, persistent=False)

    def frame_channels(self) -> int:
        """Channels of one frame. Only methods that work frame by frame ask, so only they warn about a guess."""
        if self._frame_channels is not None:
            return self._frame_channels
        if self.channels % 3 == 0:
            return 3
        if self.channels % 4 == 0:
            warnings.warn(
                f"An image with {self.channels} channels may be grey frames or RGB-D, and is treated as grey frames. "
                "Set `frame_channels` in `features_extractor_kwargs` to 1 (grey) or 4 (RGB-D).",
                stacklevel=2,
            )
        return 1

    def forward(self, images: th.Tensor) -> th.Tensor:
        images = self._reorder(images)
        return images if self.divisor is None else images / self.divisor

    def _reorder(self, images: th.Tensor) -> th.Tensor:
        if self._channels_last:
            images = images.movedim(-1, -3)
        return images.reshape(len(images), -1, *images.shape[-2:])
