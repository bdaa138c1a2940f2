"""The network that paints a frame as the training env would have shown it."""

import math

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_visgen.robust.edges import Edges

# The channels at a half, a quarter and an eighth of the frame's size, and the length of the code for a whole frame
_FINE, _COARSE, _OVERVIEW, _CODE = 16, 32, 16, 128
_MAX_OVERVIEW_SIDE = 12
# Gates that open and shut quickly learn sharp edges sooner.
_STEEPNESS = 4.0


def _gather(x: th.Tensor) -> th.Tensor:
    """Make each 2x2 pixels one, with four times the channels. Unlike ``pixel_unshuffle``, it is fast with channels last."""
    channels, height, width = x.shape[1:]
    blocks = x.reshape(-1, channels, height // 2, 2, width // 2, 2).permute(0, 2, 4, 3, 5, 1)
    return blocks.reshape(-1, height // 2, width // 2, 4 * channels).permute(0, 3, 1, 2)


def _spread(x: th.Tensor) -> th.Tensor:
    """The inverse of :func:`_gather`."""
    channels, height, width = x.shape[1:]
    blocks = x.permute(0, 2, 3, 1).reshape(-1, height, width, 2, channels // 2).transpose(2, 3)
    return blocks.reshape(-1, 2 * height, 2 * width, channels // 4).permute(0, 3, 1, 2)


def _padded(frames: th.Tensor) -> th.Tensor:
    height, width = frames.shape[2:]
    return F.pad(frames, (0, -width % 4, 0, -height % 4)) if width % 4 or height % 4 else frames


class _Overview(nn.Module):
    """Tells each place of a map what the whole frame shows. That is how a pole is told from a stripe of the wall."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self._size = height, width
        self._pooling = math.ceil(max(height, width) / (2 * _MAX_OVERVIEW_SIDE))
        self._grid = math.ceil(height / (2 * self._pooling)), math.ceil(width / (2 * self._pooling))
        n_values = _OVERVIEW * math.prod(self._grid)
        self.down = nn.Conv2d(_COARSE, _OVERVIEW, 3, 2, 1)
        self.code = nn.Sequential(
            nn.Linear(n_values, _CODE),
            nn.GroupNorm(1, _CODE, affine=False),
            nn.ReLU(),
            nn.Linear(_CODE, _CODE),
            nn.ReLU(),
            nn.Linear(_CODE, n_values),
        )
        self.up = nn.Conv2d(_OVERVIEW, 4 * _COARSE, 1)

    def forward(self, x: th.Tensor) -> th.Tensor:
        if self._pooling > 1:
            x = F.avg_pool2d(x, self._pooling, ceil_mode=True)
        small = self.down(x).relu_()
        code = self.code(small.permute(0, 2, 3, 1).flatten(1))
        small = (small + code.reshape(-1, *self._grid, _OVERVIEW).permute(0, 3, 1, 2)).relu_()
        x = _spread(self.up(small))
        if self._pooling > 1:
            x = F.interpolate(x, scale_factor=float(self._pooling))
        return x[:, :, : self._size[0], : self._size[1]]


class Painter(nn.Module):
    """
    Chooses for each pixel between its own colour, a new one, and the usual scenery of that place.

    It takes frames in [0, 1] as (batch, colours, height, width). Its result may leave that range.
    """

    scenery: th.Tensor
    _n_hints = 0

    def __init__(self, n_colors: int, height: int, width: int) -> None:
        super().__init__()
        self._size = height, width
        rows, columns = math.ceil(height / 4), math.ceil(width / 4)
        self.stem = nn.Conv2d(4 * (n_colors + self._n_hints), _FINE, 3, padding=1)
        self.down = nn.Conv2d(_FINE, _COARSE, 3, 2, 1)
        self.place = nn.Parameter(th.zeros(rows, columns, _COARSE))
        self.before = nn.Conv2d(_COARSE, _COARSE, 3, padding=1)
        self.overview = _Overview(rows, columns)
        self.after = nn.Conv2d(_COARSE, _COARSE, 3, padding=1)
        self.up = nn.Conv2d(_COARSE, 4 * _FINE, 1)
        self.last = nn.Conv2d(_FINE, _FINE, 3, padding=1)
        self.heads = nn.ModuleList(nn.Conv2d(_FINE, 4 * n_colors, 1) for _ in range(4))
        self.register_buffer("scenery", th.zeros(1, n_colors, height, width))

    def learn_scenery(self, frames: th.Tensor) -> None:
        """Take each pixel's median in these frames of training, unless its weights have learned with other scenery."""
        if not self.scenery.any():
            self.scenery.copy_(frames.median(0).values)

    def forward(self, frames: th.Tensor) -> th.Tensor:
        own, scenery = _gather(_padded(frames)), _gather(_padded(self.scenery.to(frames.dtype)))
        fine = self.stem(self._with_hints((own - 0.5).mul_(4), frames)).relu_()
        coarse = self.down(fine)
        coarse = (coarse + self.place.to(coarse.dtype).permute(2, 0, 1)).relu_()
        coarse = coarse + self.before(coarse).relu_()
        coarse = (coarse + self.overview(coarse)).relu_()
        coarse = coarse + self.after(coarse).relu_()
        fine = (fine + _spread(self.up(coarse))).relu_()
        fine = fine + self.last(fine).relu_()

        is_new, is_scenery, new, tint = (head(fine) for head in self.heads)
        painted = th.lerp(own, new, (_STEEPNESS * is_new).sigmoid())
        painted = th.lerp(painted, scenery + 0.25 * tint, (_STEEPNESS * is_scenery).sigmoid())
        return _spread(painted)[:, :, : self._size[0], : self._size[1]].contiguous()

    def _with_hints(self, inputs: th.Tensor, frames: th.Tensor) -> th.Tensor:
        return inputs


class EdgePainter(Painter):
    """It also sees the frame's :class:`Edges`."""

    _n_hints = Edges.n_planes

    def __init__(self, n_colors: int, height: int, width: int) -> None:
        super().__init__(n_colors, height, width)
        self.edges = Edges(height, width)

    def _with_hints(self, inputs: th.Tensor, frames: th.Tensor) -> th.Tensor:
        return th.cat([inputs, _gather(_padded(self.edges(frames)))], dim=1)
