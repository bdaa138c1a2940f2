"""Put objects into a scene that it has never had."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_visgen.augmentations.base import Augmentation
from sb3_visgen.checks import as_number

_MAX_OBJECTS = 3
# As shares of the image's shorter side
_MIN_RADIUS, _MAX_RADIUS = 0.015, 0.08


class Objects(NamedTuple):
    """Each field starts with the axes (batch, objects). Centres and radii are in pixels, down and across."""

    is_shown: th.Tensor
    is_box: th.Tensor
    centres: th.Tensor
    radii: th.Tensor
    colors: th.Tensor
    shading: th.Tensor  # How much darker the foot is than the top


class Clutter(Augmentation):
    """
    Paint up to three small ellipses and boxes of random colours and shading, which stay in place through a stack.

    :param strength: At 1, they are 3% to 16% of the image's shorter side wide.
    """

    n_draws = 10 * _MAX_OBJECTS

    def __init__(
        self, strength: float = 1.0, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.strength = as_number("strength", strength)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Objects:
        shown, box, places, sizes, colors, shading = draws.unflatten(1, (_MAX_OBJECTS, 10)).split([1, 1, 2, 2, 3, 1], dim=2)
        height, width = x.shape[3:]
        radii = self.strength * min(height, width) * (_MIN_RADIUS + (_MAX_RADIUS - _MIN_RADIUS) * sizes)
        centres = th.stack([height * places[..., 0], width * places[..., 1]], dim=2)
        return Objects(
            shown[..., 0] < 0.7, box[..., 0] < 0.5, centres, radii, colors[..., : x.shape[2]], 0.7 * shading[..., 0]
        )

    def transform(self, x: th.Tensor, objects: Objects) -> th.Tensor:
        offsets = []
        for axis, length in enumerate(x.shape[3:]):
            pixels = th.arange(length, device=x.device) + 0.5 - objects.centres[..., axis, None]
            offsets.append(pixels / objects.radii[..., axis, None])
        down, across = offsets[0].square()[..., :, None], offsets[1].square()[..., None, :]
        distance = th.where(objects.is_box[..., None, None], th.maximum(down, across), down + across)
        is_inside = (distance < 1) & objects.is_shown[..., None, None]
        light = 1 - objects.shading[..., None] * (2 * offsets[0] + 0.5).clamp(0, 1)
        colors = (objects.colors[..., None] * light[:, :, None]).to(x.dtype)  # For each row of the image
        for index in range(_MAX_OBJECTS):
            x = th.where(is_inside[:, index, None, None], colors[:, None, index, :, :, None], x)
        return x
