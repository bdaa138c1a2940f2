"""A network that repairs each frame before a policy sees it."""

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_visgen.augmentations.base import as_frames
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.robust.alignment import FrameAlignment


class FrameRepair(nn.Module):
    """For each pixel of a frame, keeps its colour or paints the one that the training env would have shown."""

    def __init__(self, shape: ImageSpec, scaled: bool, align: bool = False) -> None:
        super().__init__()
        shape.warn_if_ambiguous()
        self.shape, self.frame_channels = shape, shape.frame_channels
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
