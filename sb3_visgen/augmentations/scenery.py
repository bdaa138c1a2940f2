"""Find the pixels that hardly ever change in training, as those of a scene behind a fixed camera do."""

import torch as th

# A pixel is scenery if it has had one shade in that share of about so many training frames.
_STILL_SHARE, _MEMORY = 0.85, 1024
_SAME_SHADE = 0.01
# A pixel's usual shade is given up once it is rarer than this.
_RARE_SHARE = 0.3
_OBSERVED_ROWS = 16


def _shade(frames: th.Tensor) -> th.Tensor:
    """One number for each colour, which few other colours share."""
    first, *others = frames.detach().split(1, dim=2)
    shade = first.float().clone()
    for plane, weight in zip(others, (0.6, 0.35), strict=False):
        shade.add_(plane.float(), alpha=weight)
    return shade


class Scenery:
    """
    For each pixel, its usual shade, and the share of recent training frames that had it.

    All methods take colours as (batch, frames, colours, height, width). They change only tensors, in place, so that
    compiled and captured passes go on learning.
    """

    def __init__(self, frames: th.Tensor) -> None:
        self._usual = _shade(frames[:1, -1:])
        self._agreement = th.zeros_like(self._usual)
        self._n_observed = self._usual.new_zeros(())

    def fits(self, frames: th.Tensor) -> bool:
        return self._usual.shape[3:] == frames.shape[3:] and self._usual.device == frames.device

    def observe(self, frames: th.Tensor) -> None:
        shades = _shade(frames[:_OBSERVED_ROWS, -1:])
        self._n_observed.add_(len(shades)).clamp_(max=_MEMORY)
        agreement = ((shades - self._usual).abs() < _SAME_SHADE).float().mean(0, keepdim=True)
        self._agreement.lerp_(agreement, len(shades) / self._n_observed)
        is_rare = (self._agreement < _RARE_SHARE) & (agreement < _RARE_SHARE)
        self._usual.copy_(th.where(is_rare, shades[-1:], self._usual))

    def find(self, frames: th.Tensor, in_samples: th.Tensor) -> th.Tensor:
        """Positive where a still pixel has its usual shade, in the chosen samples. It finds none until it has seen enough."""
        is_still = (self._agreement > _STILL_SHARE) & (self._n_observed >= _MEMORY)
        wanted = th.where(is_still, self._usual, -1.0)  # No colour has a negative shade.
        tolerance = th.where(in_samples, _SAME_SHADE, 0.0)
        # The sign of `tolerance - distance`, as arithmetic in place is faster than a comparison of whole frames.
        distance = _shade(frames).sub_(wanted).abs_()
        return distance.neg_().add_(tolerance).sign_().to(frames.dtype)
