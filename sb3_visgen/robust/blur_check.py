"""Check the repair of a blurred frame against that frame."""

import numpy as np
import torch as th

from sb3_visgen.robust.blurs import Blurring, grown

# The deviations of the blurs that it tries, in pixels of a side of up to 64
_FINEST, _COARSEST, _N_BLURS = 0.5, 2.3, 12
# It tries them on a grid of about so many pixels a side.
_GRID_SIDE = 20
# It corrects fully if the blur leaves at most the first share of the squared difference, and not at all from the second on.
_EXPLAINED, _UNEXPLAINED = 0.15, 0.35


class BlurCheck(Blurring):
    """
    Blurs a repaired frame again, and adds to it what is then missing from the given frame.

    A painter fills in blurred detail from memory, which wipes out what is rare, such as a gauge at its end. The frame still
    has a trace of that. It is trusted only if a blur explains nearly all that the repair has changed, so clutter stays out.
    It takes frames in [0, 1] as (batch, colours, height, width). Its result may leave that range.
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__(height, width, np.geomspace(_FINEST, grown(_COARSEST, height, width), _N_BLURS))
        self._step = max(min(height, width) // _GRID_SIDE, 1)

    def forward(self, given: th.Tensor, repaired: th.Tensor) -> th.Tensor:
        with th.autocast(given.device.type, enabled=False):  # What is missing can be smaller than the rounding.
            given, repaired = given.float(), repaired.float()
            return repaired + self._correction(given.detach(), repaired.detach().clamp(0, 1))

    def _correction(self, given: th.Tensor, repaired: th.Tensor) -> th.Tensor:
        blur = self._best_blur(given.mean(1, keepdim=True), repaired.mean(1, keepdim=True))
        missing = given - self.down[blur][:, None] @ repaired @ self.across[blur][:, None]
        left, changed = (x.square().mean((1, 2, 3), keepdim=True) for x in (missing, given - repaired))
        trust = (_UNEXPLAINED - left / (changed + 1e-12)) / (_UNEXPLAINED - _EXPLAINED)
        return trust.clamp(0, 1) * missing

    def _best_blur(self, given: th.Tensor, repaired: th.Tensor) -> th.Tensor:
        """For each grey frame, the index of the one that brings the repaired frame nearest to it."""
        grid = slice(None, None, self._step)
        blurred = self.down[:, grid] @ repaired @ self.across[:, :, grid]
        return (blurred - given[:, :, grid, grid]).square().mean((2, 3)).argmin(1)
