"""Put the colours of an image on one scale."""

import torch as th

from sb3_visgen.observations.image import ImageSpec


class ColorScale:
    """Maps the colours in an image's planes to [0, 1] and back. Other channels keep their values."""

    def __init__(self, shape: ImageSpec, black: float, white: float) -> None:
        self.shape, self.black, self.white = shape, black, white

    def to_unit(self, planes: th.Tensor) -> th.Tensor:
        if (self.black, self.white) == (0, 1):
            return planes
        return self._only_colors((planes - self.black if self.black else planes) / (self.white - self.black), planes)

    def from_unit(self, planes: th.Tensor) -> th.Tensor:
        if (self.black, self.white) == (0, 1):
            return planes
        scaled = planes * (self.white - self.black)
        return self._only_colors(scaled + self.black if self.black else scaled, planes)

    def _only_colors(self, scaled: th.Tensor, planes: th.Tensor) -> th.Tensor:
        return scaled if self.shape.is_all_color else th.where(self.shape.is_color(planes.device), scaled, planes)
