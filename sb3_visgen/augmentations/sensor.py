"""The faults of a real camera's image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import Augmentation, per_sample
from sb3_visgen.checks import as_number
from sb3_visgen.devices import is_traced

_BLOCK = 8


class Graded(Augmentation):
    """Each sample draws a strength of its own, from 0 up to ``strength``."""

    n_draws = 2

    def __init__(
        self, strength: float = 1.0, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.strength = as_number("strength", strength)


class Blur(Graded):
    """
    Blur with a Gaussian.

    :param strength: Each sample draws its own, from 0 up. At 1, the deviation is 2.5% of the image's shorter side.
    """

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> th.Tensor:
        """:return: Each sample's deviation, in pixels"""
        return per_sample(0.025 * self.strength * min(x.shape[3:]) * draws[:, 0]).clamp(min=1e-3)

    def transform(self, x: th.Tensor, deviation: th.Tensor) -> th.Tensor:
        return blurred(x, deviation)


def blurred(x: th.Tensor, deviation: th.Tensor) -> th.Tensor:
    """Frames in [0, 1] under a Gaussian whose deviation is in pixels, and above 0."""
    down, across = (gaussian_weights(length, deviation).to(x.dtype) for length in x.shape[-2:])
    return (down @ x @ across.mT).clamp(0, 1)


def gaussian_weights(length: int, deviation: th.Tensor) -> th.Tensor:
    """For each sample, the matrix that blurs one axis."""
    places = th.arange(length, device=deviation.device)
    distances = (places[:, None] - places) / deviation
    return (-0.5 * distances.square()).softmax(-1)


def normal_noise(shape: Sequence[int], rng: np.random.Generator, device: th.device) -> th.Tensor:
    """Made on the device. A traced pass can take no seed from ``rng``."""
    generator = None if is_traced(device) else th.Generator(device).manual_seed(int(rng.integers(2**62)))
    return th.randn(shape, generator=generator, device=device)


class Grain(NamedTuple):
    pattern: th.Tensor  # N(0, 1), in the shape of the batch
    deviation: th.Tensor


class Noise(Graded):
    """
    Add Gaussian noise, which is new in each frame.

    :param strength: Each sample draws its own, from 0 up. At 1, the deviation is 0.15.
    """

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Grain:
        return Grain(
            pattern=normal_noise(x.shape, self.rng, x.device).to(x.dtype),
            deviation=per_sample(0.15 * self.strength * draws[:, 0]).to(x.dtype),
        )

    def transform(self, x: th.Tensor, grain: Grain) -> th.Tensor:
        return th.addcmul(x, grain.pattern, grain.deviation).clamp(0, 1)


class JPEG(Graded):
    """
    Add the artefacts of JPEG compression, which rounds off fine detail and colour in blocks of 8x8 pixels.

    :param strength: How coarsely it rounds. Each sample draws its own, from 0 up.
    """

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> th.Tensor:
        """:return: Each sample's finest step of rounding"""
        return 0.08 * self.strength * draws[:, 0]

    def transform(self, x: th.Tensor, finest_step: th.Tensor) -> th.Tensor:
        height, width = x.shape[3:]
        padding = 0, -width % _BLOCK, 0, -height % _BLOCK
        padded = F.pad(x.flatten(1, 2).float(), padding, mode="replicate").unflatten(1, x.shape[1:3])
        luma = padded.mean(2, keepdim=True)
        planes = th.cat([luma, padded - luma], dim=2)

        blocks = planes.unfold(3, _BLOCK, _BLOCK).unfold(4, _BLOCK, _BLOCK)
        blocks = _round_frequencies(blocks, finest_step)
        planes = blocks.transpose(4, 5).reshape(planes.shape)[..., :height, :width]
        luma, chroma = planes[:, :, :1], planes[:, :, 1:]
        return (luma + chroma).clamp(0, 1)


def _round_frequencies(blocks: th.Tensor, finest_step: th.Tensor) -> th.Tensor:
    """Round the cosine transform of (batch, frames, planes, rows, columns, 8, 8), most for fine detail and for colour."""
    index = th.arange(_BLOCK, device=blocks.device)
    basis = F.normalize((th.pi / _BLOCK * index[:, None] * (index + 0.5)).cos(), dim=1)
    by_frequency = 1 + 0.6 * (index[:, None] + index)
    is_luma = th.arange(blocks.shape[2], device=blocks.device) == 0
    by_plane = th.where(is_luma, 1, 2).view(-1, 1, 1, 1, 1)
    steps = finest_step.view(-1, 1, 1, 1, 1, 1, 1) * by_frequency * by_plane + 1e-6
    frequencies = basis @ blocks @ basis.mT
    return basis.mT @ ((frequencies / steps).round() * steps) @ basis
