"""A network that repairs each frame before another extractor sees it."""

from collections.abc import Mapping
from typing import Any

import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn

from sb3_visgen.augmentations.base import as_frames
from sb3_visgen.common.images import ImageShape, image_shapes, layout_options
from sb3_visgen.common.observations import from_entries, to_entries
from sb3_visgen.extractors.alignment import FrameAlignment


class FrameRepair(nn.Module):
    """For each pixel of a frame, keeps its colour or paints the one that the training env would have shown."""

    def __init__(self, shape: ImageShape, scaled: bool, align: bool = False) -> None:
        super().__init__()
        self.shape, self.frame_channels = shape, shape.frame_channels()
        self._n_frames, self._size = shape.n_frames, (shape.height, shape.width)
        self.n_colors = n = shape.n_colors
        self.low, self.high = shape.color_range(scaled) if shape.black_and_white() else (0.0, 1.0)
        self.stem = nn.Conv2d(n, 16, 4, 2, 1)
        self.down = nn.Conv2d(16, 32, 3, 2, 1)
        self.place = nn.Parameter(th.zeros(32, -(-shape.height // 4), -(-shape.width // 4)))
        self.context = nn.ModuleList(nn.Conv2d(32, 32, 3, padding=rate, dilation=rate) for rate in (1, 3, 1))
        self.summary = nn.Conv2d(32, 32, 1)
        self.up = nn.ConvTranspose2d(32, 16, 2, 2)
        self.out = nn.Conv2d(16, 4 * (n + 1), 3, padding=1)
        self.alignment = FrameAlignment(n, *self._size) if align else None

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.reset_parameters()
        if self.alignment is not None:
            self.alignment.reset_parameters()

    def newest(self, images: th.Tensor) -> th.Tensor:
        """The colours of each observation's last frame, as :meth:`repair` takes them."""
        return self._to_unit(self._frames(images)[:, -1, : self.n_colors])

    def repair(self, colors: th.Tensor) -> th.Tensor:
        """Of single frames, as (batch, colours, height, width)."""
        height, width = self._size
        if th.is_autocast_enabled(colors.device.type):  # Arithmetic on whole frames would cost more than the convolutions.
            colors = colors.to(th.get_autocast_dtype(colors.device.type))
        x = F.pad(colors, (0, -width % 4, 0, -height % 4)) if width % 4 or height % 4 else colors
        fine = self.stem((x - 0.5).mul_(4).contiguous(memory_format=th.channels_last)).relu_()
        coarse = self.down(fine)
        coarse = (coarse + self.place.to(coarse.dtype)).relu()
        for index, conv in enumerate(self.context):
            change = conv(coarse)
            coarse = coarse + (change if index else change + self.summary(coarse.mean((2, 3), keepdim=True))).relu()
        out = F.pixel_shuffle(self.out((fine + self.up(coarse)).relu_()).contiguous(), 2)[:, :, :height, :width]
        return th.addcmul(colors, out[:, :1].sigmoid(), out[:, 1:] - colors)

    def forward(self, images: th.Tensor) -> th.Tensor:
        frames, n = self._frames(images), self.n_colors
        colors, others = self._to_unit(frames[:, :, :n]), frames[:, :, n:]
        if self.alignment is not None:  # One pose for the whole stack, as an error that varied would look like motion.
            pose = self.alignment(colors[:, -1])[-1]
            colors = self.alignment.undo(colors.flatten(1, 2), pose)
            if self.frame_channels > n:
                others = as_frames(self.alignment.undo(others.flatten(1, 2), pose, "nearest"), self.frame_channels - n)
        colors = self.repair(colors.reshape(-1, n, *self._size)).clamp(0, 1)
        colors = colors.reshape(-1, self._n_frames, n, *self._size)  # `unflatten` would fix the batch size in ONNX.
        colors = colors if (self.low, self.high) == (0, 1) else colors * (self.high - self.low) + self.low
        frames = th.cat([colors, others], dim=2) if self.frame_channels > n else colors
        return self.shape.from_planes(frames.flatten(1, 2))

    def _frames(self, images: th.Tensor) -> th.Tensor:
        return self.shape.to_planes(images).reshape(-1, self._n_frames, self.frame_channels, *self._size)

    def _to_unit(self, colors: th.Tensor) -> th.Tensor:
        return colors if (self.low, self.high) == (0, 1) else (colors - self.low) / (self.high - self.low)


class FrontEndExtractor(BaseFeaturesExtractor):
    """
    Repairs each frame, and then calls another extractor. ``robustify(front_end=True)`` makes and trains one.

    Reinforcement learning leaves the repairing network as it is, and trains the rest.

    :param observation_space: The observation space
    :param extractor_class: The extractor behind it
    :param normalize_images: The policy's argument of that name
    :param observation_layout: The options that describe the observation (see ``docs/observations.md``). Only colour is
        repaired. Without this argument they are read from ``kwargs``, and no image is guessed to be other than colour.
    :param align_frames: Also undo a turn, shift or zoom of the camera, before the repair
    :param kwargs: Arguments of ``extractor_class``
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        extractor_class: type[BaseFeaturesExtractor] = NatureCNN,
        normalize_images: bool = True,
        *,
        observation_layout: Mapping[str, Any] | None = None,
        align_frames: bool = False,
        **kwargs: Any,
    ) -> None:
        wrapped = extractor_class(observation_space, **kwargs)
        super().__init__(observation_space, wrapped.features_dim)
        if observation_layout is None:  # Agents that were saved without it have weights for every image.
            observation_layout = {"depth_keys": (), "segmentation_keys": ()} | layout_options(kwargs)
        shapes = {key: shape for key, shape in image_shapes(observation_space, **observation_layout).items() if shape.n_colors}
        self.image_keys = list(shapes)
        self.front_ends = nn.ModuleList(FrameRepair(shape, normalize_images, align_frames) for shape in shapes.values())
        self.wrapped = wrapped

    def forward(self, observations: Any) -> th.Tensor:
        entries = to_entries(observations)
        for key, front_end in zip(self.image_keys, self.front_ends, strict=True):
            # Frozen by giving it no gradient: TRPO fails on parameters that do not require one.
            with th.set_grad_enabled(th.is_grad_enabled() and entries[key].requires_grad):
                entries[key] = front_end(entries[key])
        return self.wrapped(from_entries(entries, observations))
