"""Augmentations that change colours."""

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import Augmentation, per_sample
from sb3_visgen.checks import as_number
from sb3_visgen.layers.row_kernels import convolve_rows
from sb3_visgen.randomness import to_normal

_MAX_BOXES = 5
_N_WAVES = 4


def _luma(frames: th.Tensor) -> th.Tensor:
    if frames.shape[2] == 1:
        return frames
    return 0.2989 * frames[:, :, :1] + 0.587 * frames[:, :, 1:2] + 0.114 * frames[:, :, 2:]


def _convolve(x: th.Tensor, kernels: th.Tensor) -> th.Tensor:
    """Each sample's frames by its own 3x3 kernel, with the border repeated."""
    padded = F.pad(x.flatten(1, 2), [1] * 4, mode="replicate").unflatten(1, x.shape[1:3])
    return convolve_rows(padded, kernels.to(x.dtype))


class Convolution(Augmentation):
    """SVEA's random convolution: a 3x3 kernel from N(0, 1) for each sample, replicate padding, and a sigmoid."""

    n_draws = 81

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        n, _, channels = x.shape[:3]
        kernels = to_normal(draws[:, : 9 * channels**2]).reshape(n, channels, channels, 3, 3)
        return _convolve(x, kernels).sigmoid()


class MixedConvolution(Augmentation):
    """
    Blend each sample with a random convolution of it, half the time of size 1x1 and else 3x3. Shapes stay, and colours mix.

    Paper: https://arxiv.org/abs/2007.13003
    """

    n_draws = 83

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        n, _, channels = x.shape[:3]
        kernels = to_normal(draws[:, 2 : 2 + 9 * channels**2]).reshape(n, channels, channels, 3, 3) / channels**0.5
        centre = F.pad(th.ones(1, 1, device=x.device), [1] * 4)
        kernels = kernels * th.where(per_sample(draws[:, 0] < 0.5), centre, 1 / 3)
        kernels = th.lerp(th.eye(channels, device=x.device)[..., None, None] * centre, kernels, per_sample(draws[:, 1]))
        return _convolve(x - 0.5, kernels).add(0.5).clamp(0, 1)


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

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        # A sum of plane waves in colour space, each with a frequency, a phase and a direction of change.
        channels, waves = x.shape[2], draws[:, 1:].reshape(-1, 1, _N_WAVES, 7).to(x.dtype)
        frequencies, directions = 4 * to_normal(waves[..., :channels]), to_normal(waves[..., 3 : 3 + channels])
        scale = self.strength * draws[:, 0, None, None, None].to(x.dtype) * (2 / _N_WAVES) ** 0.5
        signal = (frequencies @ x.flatten(3)).add_(2 * th.pi * waves[..., 6:]).sin_()
        return ((scale * directions).mT @ signal).view_as(x).add_(x).clamp_(0, 1)


class Cutout(Augmentation):
    """Paint up to five boxes of random colours, whose sides are 10% to 25% of the image's shorter side."""

    n_draws = 1 + 7 * _MAX_BOXES

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        n_boxes = (draws[:, 0] * (_MAX_BOXES + 1)).floor()
        height, width = x.shape[3:]
        for index, box in enumerate(draws[:, 1:].chunk(_MAX_BOXES, dim=1)):
            inside = per_sample(n_boxes > index)
            for axis, pixels in enumerate(
                th.meshgrid(*(th.arange(n, device=x.device) for n in (height, width)), indexing="ij")
            ):
                side = per_sample(0.1 + 0.15 * box[:, axis]) * min(height, width)
                start = per_sample(box[:, 2 + axis]) * (x.shape[3 + axis] - side)
                inside = inside & (pixels >= start) & (pixels < start + side)
            x = th.where(inside, box[:, None, 4 : 4 + x.shape[2], None, None], x)
        return x


class Greyout(Augmentation):
    """Average the colour channels. With ``p=1`` it does so in eval mode too, as the agent has never seen colour."""

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        return x.mean(2, keepdim=True).expand_as(x)

    def evaluate(self, images: th.Tensor) -> th.Tensor:
        return self._change(images, images.new_empty(0)) if self.p == 1 else images


class Inversion(Augmentation):
    """Invert the colours, by default of half the samples."""

    def __init__(self, p: float = 0.5, frame_channels: int = 3, rng: np.random.Generator | None = None) -> None:
        super().__init__(p, frame_channels, rng)

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        return 1 - x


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

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        brightness, contrast, saturation = (per_sample(1 + self.strength * (2 * draw - 1)) for draw in draws.unbind(1))
        x = (brightness * x).clamp(0, 1)
        x = th.lerp(_luma(x).mean((3, 4), keepdim=True), x, contrast).clamp(0, 1)
        return th.lerp(_luma(x), x, saturation).clamp(0, 1)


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

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        level, haze, down, across, *_ = map(per_sample, (signed := self.strength * (2 * draws - 1)).unbind(1))
        rows, columns = (th.linspace(-0.5, 0.5, length, device=x.device) for length in x.shape[3:])
        tint = 0.15 * signed[:, None, 4 : 4 + x.shape[2], None, None]
        gain = (0.7 * level + tint + down * rows[:, None]).exp() * (across * columns).exp()
        return th.addcmul(0.1 * haze.to(x.dtype), x, gain.to(x.dtype)).clamp_(0, 1)
