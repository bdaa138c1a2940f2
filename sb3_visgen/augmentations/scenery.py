"""Find the pixels that hardly ever change in training, as those of a scene behind a fixed camera do."""

import torch as th

# A pixel is scenery if it has had one shade in that share of about so many training frames.
_STILL_SHARE, MEMORY = 0.85, 1024
# Shades are the same within that distance, and a multiple of the camera's noise. More than the most is no noise, but change.
_SAME_SHADE, _NOISE_MULTIPLE, _MOST_NOISE = 0.01, 5.0, 0.025
# A pixel's usual shade is given up once it is rarer than this.
_RARE_SHARE = 0.3
OBSERVED_ROWS, _NOISE_SIDE = 16, 8


def _shade(frames: th.Tensor) -> th.Tensor:
    """One number for each colour, which few other colours share."""
    first, *others = frames.detach().split(1, dim=2)
    shade = first.float().clone()
    for plane, weight in zip(others, (0.6, 0.35), strict=False):
        shade.add_(plane.float(), alpha=weight)
    return shade


def _noise(distances: th.Tensor) -> th.Tensor:
    """How far from its usual shade a typical pixel is. It is 0 in a simulator, and if the camera travels."""
    some = distances[..., :: max(distances.shape[3] // _NOISE_SIDE, 1), :: max(distances.shape[4] // _NOISE_SIDE, 1)].flatten()
    median = some.sort().values[len(some) // 2]
    return th.where(median < _MOST_NOISE, median, 0.0)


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
        self._tolerance = self._usual.new_full((), _SAME_SHADE)

    def fits(self, frames: th.Tensor) -> bool:
        return self._usual.shape[3:] == frames.shape[3:] and self._usual.device == frames.device

    def observe(self, frames: th.Tensor) -> None:
        shades = _shade(frames[:OBSERVED_ROWS, -1:])
        self._n_observed.add_(len(shades)).clamp_(max=MEMORY)
        distances = (shades - self._usual).abs()
        self._tolerance.lerp_(_SAME_SHADE + _NOISE_MULTIPLE * _noise(distances), len(shades) / self._n_observed)
        agreement = (distances < self._tolerance).float().mean(0, keepdim=True)
        self._agreement.lerp_(agreement, len(shades) / self._n_observed)
        is_rare = (self._agreement < _RARE_SHARE) & (agreement < _RARE_SHARE)
        self._usual.copy_(th.where(is_rare, shades[-1:], self._usual))

    def find(self, frames: th.Tensor, in_samples: th.Tensor) -> th.Tensor:
        """Positive where a still pixel has its usual shade, in the chosen samples. It finds none until it has seen enough."""
        is_still = (self._agreement > _STILL_SHARE) & (self._n_observed >= MEMORY)
        wanted = th.where(is_still, self._usual, -1.0)  # No colour has a negative shade.
        tolerance = th.where(in_samples, self._tolerance, 0.0)
        # The sign of `tolerance - distance`, as arithmetic in place is faster than a comparison of whole frames.
        distance = _shade(frames).sub_(wanted).abs_()
        return distance.neg_().add_(tolerance).sign_().to(frames.dtype)
