"""The faults of a real camera's image."""

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import Augmentation, per_sample
from sb3_visgen.checks import as_number
from sb3_visgen.devices import is_traced


class _Graded(Augmentation):
    """Each sample draws a strength of its own, from 0 up to ``strength``."""

    n_draws = 2

    def __init__(
        self, strength: float = 1.0, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.strength = as_number("strength", strength)


class Blur(_Graded):
    """
    Blur with a Gaussian.

    :param strength: Each sample draws its own, from 0 up. At 1, the deviation is 2.5% of the image's shorter side.
    """

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        deviation = per_sample(0.025 * self.strength * min(x.shape[3:]) * draws[:, 0]).clamp(min=1e-3)
        places = (th.arange(length, device=x.device) for length in x.shape[3:])
        down, across = ((-0.5 * ((place[:, None] - place) / deviation).square()).softmax(4).to(x.dtype) for place in places)
        return (down @ x @ across.mT).clamp(0, 1)


class Noise(_Graded):
    """
    Add Gaussian noise, which is new in each frame.

    :param strength: Each sample draws its own, from 0 up. At 1, the deviation is 0.15.
    """

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        generator = None if is_traced(x.device) else th.Generator(x.device).manual_seed(int(self.rng.integers(2**62)))
        noise = th.randn(x.shape, generator=generator, device=x.device).to(x.dtype)
        return th.addcmul(x, noise, per_sample(0.15 * self.strength * draws[:, 0]).to(x.dtype)).clamp(0, 1)


class JPEG(_Graded):
    """
    Add the artefacts of JPEG compression, which rounds off fine detail and colour in blocks of 8x8 pixels.

    :param strength: How coarsely it rounds. Each sample draws its own, from 0 up.
    """

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        height, width = x.shape[3:]
        padded = F.pad(x.flatten(1, 2).float(), (0, -width % 8, 0, -height % 8), mode="replicate").unflatten(1, x.shape[1:3])
        luma = padded.mean(2, keepdim=True)
        planes = th.cat([luma, padded - luma], dim=2)
        index = th.arange(8, device=x.device)
        basis = F.normalize((th.pi / 8 * index[:, None] * (index + 0.5)).cos(), dim=1)
        blocks = planes.unfold(3, 8, 8).unfold(4, 8, 8)
        is_color = (th.arange(planes.shape[2], device=x.device) > 0).view(-1, 1, 1, 1, 1)
        steps = (
            0.08 * self.strength * draws[:, 0].view(-1, *[1] * 6) * (1 + 0.6 * (index[:, None] + index)) * (1 + is_color)
            + 1e-6
        )
        blocks = basis.mT @ ((basis @ blocks @ basis.mT / steps).round() * steps) @ basis
        planes = blocks.transpose(4, 5).reshape(planes.shape)[..., :height, :width]
        return (planes[:, :, :1] + planes[:, :, 1:]).clamp(0, 1)
