"""More of what a real camera does to a picture. Only a front end trains against these."""

import math
from typing import NamedTuple

import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import Augmentation, per_sample, signed
from sb3_visgen.augmentations.color import luma
from sb3_visgen.augmentations.sensor import Graded

# As a share of the image's shorter side
_LONGEST_STREAK = 0.09


class Streak(NamedTuple):
    """The line that a point becomes, in pixels."""

    down: th.Tensor
    across: th.Tensor


class MotionBlur(Graded):
    """Blur along a line of any direction, as a camera does that moves while its shutter is open."""

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Streak:
        length, angle = per_sample(self._longest(x) * draws[:, 0].sqrt()), per_sample(th.pi * draws[:, 1])
        return Streak(length * angle.sin(), length * angle.cos())

    def transform(self, x: th.Tensor, streak: Streak) -> th.Tensor:
        margin = math.ceil(self._longest(x) / 2) + 1
        padded = F.pad(x.flatten(1, 2).float(), [margin] * 4, mode="replicate").unflatten(1, x.shape[1:3])
        height, width = padded.shape[3:]
        down, across = th.fft.fftfreq(height, device=x.device)[:, None], th.fft.rfftfreq(width, device=x.device)
        spectrum = th.fft.rfft2(padded) * th.sinc(down * streak.down + across * streak.across)
        return th.fft.irfft2(spectrum, (height, width))[..., margin:-margin, margin:-margin].clamp(0, 1)

    def _longest(self, x: th.Tensor) -> float:
        return _LONGEST_STREAK * self.strength * min(x.shape[3:])


class ColorBleed(Augmentation):
    """Keep hues at half the resolution of the brightness, as video formats do."""

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        brightness = luma(x)
        hues = F.avg_pool2d((x - brightness).flatten(1, 2), 2, ceil_mode=True)
        return (brightness + F.interpolate(hues, x.shape[3:], mode="bilinear").view_as(x)).clamp(0, 1)


class Response(NamedTuple):
    saturation: th.Tensor
    vignetting: th.Tensor  # The share of the light that the corners lose
    gamma: th.Tensor


class Tone(Graded):
    """Give the picture another camera's saturation, dark corners and gamma."""

    n_draws = 3

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Response:
        saturation, vignetting, gamma = map(per_sample, draws.unbind(1))
        return Response(
            saturation=1 + self.strength * (0.8 * saturation - 0.5),
            vignetting=0.6 * self.strength * vignetting,
            gamma=(0.55 * self.strength * signed(gamma)).exp(),
        )

    def transform(self, x: th.Tensor, response: Response) -> th.Tensor:
        rows, columns = (th.linspace(-1, 1, length, device=x.device).square() for length in x.shape[3:])
        colors = th.lerp(luma(x).float(), x.float(), response.saturation)
        return (colors * (1 - response.vignetting * (rows[:, None] + columns) / 2)).clamp(0, 1) ** response.gamma
