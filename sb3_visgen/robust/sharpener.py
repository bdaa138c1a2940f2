"""Undo the blur of a frame with a filter that is chosen for that frame."""

import numpy as np
import torch as th
from torch import nn

from sb3_visgen.robust.blurs import Blurring, grown

# The deviations of the blurs that it takes away from a frame, in pixels of a side of up to 64, and the units of their gains
_FINEST, _COARSEST = 0.6, 2.4
_GAINS = (2.0, 2.0, 1.0)
_HIDDEN, _BORDER_PARTS = 32, 6
# The repair of a frame that was not blurred may be so many times as sharp as that frame.
_USUAL_SHARPENING = 1.1


class Sharpener(Blurring):
    """
    Measures how much fine and coarse detail a frame has, and multiplies each by what has been lost.

    A small convolutional network hardly learns this, as it takes gains that are large and depend on the whole frame.
    It takes frames in [0, 1] as (batch, colours, height, width). Its result may leave that range.
    """

    units: th.Tensor

    def __init__(self, height: int, width: int) -> None:
        n = len(_GAINS)
        super().__init__(height, width, np.geomspace(_FINEST, grown(_COARSEST, height, width), n))
        # It measures there, as the black border of a frame that has been moved back would look sharp.
        self._middle = [slice(side // _BORDER_PARTS, side - side // _BORDER_PARTS) for side in (height, width)]
        self.register_buffer("units", th.tensor(_GAINS), persistent=False)
        self.gains = nn.Sequential(
            nn.Linear(3 * n, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, n)
        )

    def forward(self, frames: th.Tensor) -> th.Tensor:
        with th.autocast(frames.device.type, enabled=False):  # The gains would magnify the rounding.
            frames = frames.float()
            gains = self.units * self.gains(self._detail(frames))
            return _filters(gains, self.down) @ frames @ _filters(gains, self.across)

    def _detail(self, frames: th.Tensor) -> th.Tensor:
        """The logarithms of its mean, root mean square and peak at the coarsest scale, and their steps between the scales."""
        grey = frames.mean(1, keepdim=True)
        rows, columns = self._middle
        details = (grey[:, :, rows, columns] - self.down[:, rows] @ grey @ self.across[:, :, columns]).abs().flatten(2)
        sizes = (th.stack([details.mean(2), (details.square().mean(2) + 1e-12).sqrt(), details.amax(2)], dim=1) + 1e-3).log()
        return th.cat([3 * (sizes[:, :, 1:] - sizes[:, :, :-1]), sizes[:, :, -1:] + 2], dim=2).flatten(1)


def _filters(gains: th.Tensor, blurs: th.Tensor) -> th.Tensor:
    """For each frame, the matrix that adds to one axis what each blur would take from it, times its gain."""
    same = th.eye(blurs.shape[1], device=blurs.device)
    return same + (gains @ (same - blurs).flatten(1)).reshape(-1, 1, *same.shape)


def added_sharpness(frames: th.Tensor, repaired: th.Tensor) -> th.Tensor:
    """For each of (batch, colours, height, width), how much more than usual the repair has raised the steps between pixels."""
    before, after = ((x[:, :, 1:, 1:] - x[:, :, :-1, :-1]).square().mean((1, 2, 3)).sqrt() for x in (frames, repaired))
    return (after - _USUAL_SHARPENING * before).clamp(min=0)
