"""Find where a pixel stands out from those around it, whatever its colour is."""

import torch as th

from sb3_visgen.robust.blurs import Blurring, grown

# The deviations of the two surroundings, in pixels. The wider one grows with a side of over 64.
_NEAR, _WIDE = 1.0, 4.0
# Added to a frame's mean contrast, so that a blank one shows no edges, and to the ratio, which bounds its logarithm
_LEAST_CONTRAST, _LEAST_RATIO = 0.003, 0.25


class Edges(Blurring):
    """
    The distance of each pixel's colour from the blurred frame's, at two scales, relative to the frame's mean distance.

    A small network spends most of its training on learning this for every pair of colours.
    It takes frames in [0, 1] as (batch, colours, height, width), and gives two planes in place of the colours.
    """

    n_planes = 2

    def __init__(self, height: int, width: int) -> None:
        deviations = _NEAR, grown(_WIDE, height, width)
        super().__init__(height, width, deviations)
        # A checkpoint tells by it which network it has.
        self.register_buffer("deviations", th.tensor(deviations).view(-1, 1, 1))

    def forward(self, frames: th.Tensor) -> th.Tensor:
        with th.autocast(frames.device.type, enabled=False):  # Rounding would look like a faint texture.
            colors = frames.detach().float()
            blurred = (down @ colors @ across for down, across in zip(self.down, self.across, strict=True))
            distances = th.stack([(colors - x).abs().sum(1) for x in blurred], dim=1)
            ratios = distances / (distances.mean((2, 3), keepdim=True) + _LEAST_CONTRAST)
            return (ratios + _LEAST_RATIO).log().to(frames.dtype)
