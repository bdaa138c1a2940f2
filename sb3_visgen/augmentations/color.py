"""Augmentations that change colours."""

from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import Augmentation, per_sample, signed
from sb3_visgen.checks import as_number
from sb3_visgen.layers.row_kernels import convolve_rows
from sb3_visgen.randomness import to_normal

_MAX_BOXES = 5
_N_WAVES = 4


def luma(frames: th.Tensor) -> th.Tensor:
    if frames.shape[2] == 1:
        return frames
    return 0.2989 * frames[:, :, :1] + 0.587 * frames[:, :, 1:2] + 0.114 * frames[:, :, 2:]


def _convolve(x: th.Tensor, kernels: th.Tensor) -> th.Tensor:
    """Each sample's frames by its own 3x3 kernel, with the border repeated."""
    padded = F.pad(x.flatten(1, 2), [1] * 4, mode="replicate").unflatten(1, x.shape[1:3])
    return convolve_rows(padded, kernels.to(x.dtype))


def _normal_kernels(draws: th.Tensor, n_colors: int) -> th.Tensor:
    """From N(0, 1), as (batch, colours, colours, 3, 3)."""
    return to_normal(draws[:, : 9 * n_colors**2]).reshape(-1, n_colors, n_colors, 3, 3)


class Convolution(Augmentation):
    """SVEA's random convolution: a 3x3 kernel from N(0, 1) for each sample, replicate padding, and a sigmoid."""

    n_draws = 81

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> th.Tensor:
        """:return: A kernel for each sample"""
        return _normal_kernels(draws, x.shape[2])

    def transform(self, x: th.Tensor, kernels: th.Tensor) -> th.Tensor:
        return _convolve(x, kernels).sigmoid()


class KernelBlend(NamedTuple):
    kernels: th.Tensor
    is_pointwise: th.Tensor  # Whether only the kernel's centre counts
    weight: th.Tensor  # Of the convolved image


class MixedConvolution(Augmentation):
    """
    Blend each sample with a random convolution of it, half the time of size 1x1 and else 3x3. Shapes stay, and colours mix.

    Paper: https://arxiv.org/abs/2007.13003
    """

    n_draws = 83

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> KernelBlend:
        n_colors = x.shape[2]
        return KernelBlend(
            is_pointwise=per_sample(draws[:, 0] < 0.5),
            weight=per_sample(draws[:, 1]),
            kernels=_normal_kernels(draws[:, 2:], n_colors) / n_colors**0.5,
        )

    def transform(self, x: th.Tensor, blend: KernelBlend) -> th.Tensor:
        centre = F.pad(th.ones(1, 1, device=x.device), [1] * 4)
        identity = th.eye(x.shape[2], device=x.device)[..., None, None] * centre
        kernels = blend.kernels * th.where(blend.is_pointwise, centre, 1 / 3)
        # One convolution with a blend of two kernels gives the blend of their images.
        return _convolve(x - 0.5, th.lerp(identity, kernels, blend.weight)).add(0.5).clamp(0, 1)


class ColorWaves(NamedTuple):
    """Plane waves in colour space, each field as (batch, 1, waves, colours or 1). Their sum is the change of a colour."""

    frequencies: th.Tensor
    phases: th.Tensor
    amplitudes: th.Tensor


class Recolor(Augmentation):
    """
    Move each colour by a smooth random function of that colour, so that surfaces change independently and edges stay.

    :param strength: Largest deviation of the change. Each sample draws its own, from 0 up.
    """

    n_draws = 1 + 7 * _N_WAVES

    def __init__(
        self, strength: float = 0.5, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.strength = as_number("strength", strength)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> ColorWaves:
        n_colors, draws = x.shape[2], draws.to(x.dtype)
        deviation = self.strength * draws[:, 0, None, None, None] * (2 / _N_WAVES) ** 0.5
        frequencies, directions, phases = draws[:, 1:].reshape(-1, 1, _N_WAVES, 7).split([3, 3, 1], dim=3)
        return ColorWaves(
            frequencies=4 * to_normal(frequencies[..., :n_colors]),
            phases=2 * th.pi * phases,
            amplitudes=deviation * to_normal(directions[..., :n_colors]),
        )

    def transform(self, x: th.Tensor, waves: ColorWaves) -> th.Tensor:
        signal = (waves.frequencies @ x.flatten(3)).add_(waves.phases).sin_()
        change = (waves.amplitudes.mT @ signal).view_as(x)
        return change.add_(x).clamp_(0, 1)


class Box(NamedTuple):
    """One box for each sample, in pixels."""

    is_painted: th.Tensor
    top: th.Tensor
    left: th.Tensor
    height: th.Tensor
    width: th.Tensor
    color: th.Tensor


class Cutout(Augmentation):
    """Paint up to five boxes of random colours, whose sides are 10% to 25% of the image's shorter side."""

    n_draws = 1 + 7 * _MAX_BOXES

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> list[Box]:
        n_colors, image_height, image_width = x.shape[2:]
        n_boxes = per_sample(draws[:, 0] * (_MAX_BOXES + 1)).floor()
        boxes = []
        for index, box_draws in enumerate(draws[:, 1:].chunk(_MAX_BOXES, dim=1)):
            sides, place, color = box_draws.split([2, 2, 3], dim=1)
            height, width = map(per_sample, ((0.1 + 0.15 * sides) * min(image_height, image_width)).unbind(1))
            top = per_sample(place[:, 0]) * (image_height - height)
            left = per_sample(place[:, 1]) * (image_width - width)
            boxes.append(Box(n_boxes > index, top, left, height, width, color[:, None, :n_colors, None, None]))
        return boxes

    def transform(self, x: th.Tensor, boxes: list[Box]) -> th.Tensor:
        rows, columns = th.arange(x.shape[3], device=x.device)[:, None], th.arange(x.shape[4], device=x.device)
        for box in boxes:
            in_rows = (rows >= box.top) & (rows < box.top + box.height)
            in_columns = (columns >= box.left) & (columns < box.left + box.width)
            x = th.where(box.is_painted & in_rows & in_columns, box.color, x)
        return x


class Greyout(Augmentation):
    """Average the colour channels. With ``p=1`` it does so in eval mode too, as the agent has never seen colour."""

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        return x.mean(2, keepdim=True).expand_as(x)

    def evaluate(self, images: th.Tensor) -> th.Tensor:
        return self._change(images, images.new_empty(0), None) if self.p == 1 else images


class Inversion(Augmentation):
    """Invert the colours, by default of half the samples."""

    def __init__(self, p: float = 0.5, frame_channels: int = 3, rng: np.random.Generator | None = None) -> None:
        super().__init__(p, frame_channels, rng)

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        return 1 - x


class JitterFactors(NamedTuple):
    brightness: th.Tensor
    contrast: th.Tensor
    saturation: th.Tensor


class ColorJitter(Augmentation):
    """
    Scale brightness, contrast and saturation, in that order.

    :param strength: The factors are uniform in [1 - strength, 1 + strength]
    """

    n_draws = 3

    def __init__(
        self, strength: float = 0.5, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.strength = as_number("strength", strength, high=1.0)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> JitterFactors:
        factors = 1 + self.strength * signed(draws)
        return JitterFactors(*map(per_sample, factors.unbind(1)))

    def transform(self, x: th.Tensor, factors: JitterFactors) -> th.Tensor:
        x = (factors.brightness * x).clamp(0, 1)
        x = th.lerp(luma(x).mean((3, 4), keepdim=True), x, factors.contrast).clamp(0, 1)
        return th.lerp(luma(x), x, factors.saturation).clamp(0, 1)


class Light(NamedTuple):
    """The haze is added. The others are terms of the logarithm of the gain."""

    level: th.Tensor
    tint: th.Tensor  # For each colour
    slope_down: th.Tensor
    slope_across: th.Tensor
    haze: th.Tensor


class Lighting(Augmentation):
    """
    Make the light brighter or darker, tinted and uneven. Hues stay recognisable.

    :param strength: 1 scales the brightness by about a half to two
    """

    n_draws = 7

    def __init__(
        self, strength: float = 1.0, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.strength = as_number("strength", strength)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Light:
        amounts = self.strength * signed(draws)
        level, haze, down, across = map(per_sample, amounts[:, :4].unbind(1))
        tint = amounts[:, None, 4 : 4 + x.shape[2], None, None]
        return Light(level=0.7 * level, tint=0.15 * tint, slope_down=down, slope_across=across, haze=0.1 * haze.to(x.dtype))

    def transform(self, x: th.Tensor, light: Light) -> th.Tensor:
        rows, columns = (th.linspace(-0.5, 0.5, length, device=x.device) for length in x.shape[3:])
        row_gain = (light.level + light.tint + light.slope_down * rows[:, None]).exp()
        column_gain = (light.slope_across * columns).exp()
        return th.addcmul(light.haze, x, (row_gain * column_gain).to(x.dtype)).clamp_(0, 1)
