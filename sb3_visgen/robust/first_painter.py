"""The network of the front ends that version 0.1.0 trained. Their weights fit no other."""

import torch as th
import torch.nn.functional as F
from torch import nn


class FirstPainter(nn.Module):
    """Has the methods of ``Painter``."""

    def __init__(self, n_colors: int, height: int, width: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(n_colors, 16, 4, 2, 1)
        self.down = nn.Conv2d(16, 32, 3, 2, 1)
        self.place = nn.Parameter(th.zeros(32, -(-height // 4), -(-width // 4)))
        self.context = nn.ModuleList(nn.Conv2d(32, 32, 3, padding=rate, dilation=rate) for rate in (1, 3, 1))
        self.summary = nn.Conv2d(32, 32, 1)
        self.up = nn.ConvTranspose2d(32, 16, 2, 2)
        self.out = nn.Conv2d(16, 4 * (n_colors + 1), 3, padding=1)

    def learn_scenery(self, frames: th.Tensor) -> None:
        """It has none."""

    def forward(self, frames: th.Tensor) -> th.Tensor:
        height, width = frames.shape[2:]
        x = F.pad(frames, (0, -width % 4, 0, -height % 4))
        fine = self.stem((x - 0.5).mul_(4).contiguous(memory_format=th.channels_last)).relu_()
        coarse = self.down(fine)
        coarse = (coarse + self.place.to(coarse.dtype)).relu()
        for index, conv in enumerate(self.context):
            change = conv(coarse)
            if index == 0:
                change = change + self.summary(coarse.mean((2, 3), keepdim=True))
            coarse = coarse + change.relu()
        out = F.pixel_shuffle(self.out((fine + self.up(coarse)).relu_()).contiguous(), 2)[:, :, :height, :width]
        return th.addcmul(frames, out[:, :1].sigmoid(), out[:, 1:] - frames)
