"""How far the camera of some footage is from where it was in training."""

import math
from typing import NamedTuple

import torch as th

from sb3_visgen.augmentations.geometric import CameraMove, warp
from sb3_visgen.robust.scene_layout import CROPS, NEAR, firmness, layout, refine, search, thumbnails

_LEAST_SCORE, _LEAST_FIRMNESS = 0.45, 0.12
# How far an estimate may be off in a new look, as a `CameraOffset.size`
USUAL_ERROR = 0.02


class CameraOffset(NamedTuple):
    """
    How the scene has moved within the picture. The camera itself has moved the other way.

    :param right: As a share of the width
    :param down: As a share of the height
    :param turn: Clockwise, in degrees
    :param zoom: How many times as large things are
    """

    right: float
    down: float
    turn: float
    zoom: float

    @property
    def size(self) -> float:
        """How far the largest of its parts moves the picture's edge, as a share of a side."""
        return max(abs(self.right), abs(self.down), abs(math.radians(self.turn)) / 2, abs(self.zoom - 1) / 2)

    def applied_to(self, frames: th.Tensor) -> th.Tensor:
        """Frames of training as that camera would show them. The last two axes are their height and width."""
        values = [-math.radians(self.turn)], [self.zoom], [[self.right, self.down]], [[0.0, 0.0]]
        return warp(frames.reshape(1, -1, *frames.shape[-2:]), CameraMove(*map(frames.new_tensor, values))).view_as(frames)

    def __str__(self) -> str:
        moves = [
            (abs(self.right) >= 0.01, f"{abs(self.right):.0%} of the width further {'right' if self.right > 0 else 'left'}"),
            (abs(self.down) >= 0.01, f"{abs(self.down):.0%} of the height further {'down' if self.down > 0 else 'up'}"),
            (abs(self.turn) >= 1.5, f"turned {abs(self.turn):.0f}° {'clockwise' if self.turn > 0 else 'anticlockwise'}"),
            (abs(self.zoom - 1) >= 0.035, f"{abs(self.zoom - 1):.0%} {'larger' if self.zoom > 1 else 'smaller'}"),
        ]
        found = ", ".join(text for is_notable, text in moves if is_notable)
        return f"Compared with training, the scene is {found}." if found else "The camera is where it was in training."


def camera_offset(seen: th.Tensor, footage: th.Tensor) -> CameraOffset | None:
    """
    Estimate it from the edges that stay in place, up to about 20% of a side, 30° and a zoom of 1.9.

    :param seen: Frames from training, in [0, 1] as (frames, colours, height, width)
    :param footage: Frames of the same size
    :return: None if too little stays in place to tell, as with a camera that travels, or if the scenes do not fit
    """
    before, now, aspect = layout(thumbnails(seen)), layout(thumbnails(footage)), seen.shape[3] / seen.shape[2]
    starts = [search(before, now[None], aspect, scales)[0] for scales in (NEAR, CROPS)]
    fit = max(refine(before, now, start, aspect, cropped=True) for start in starts)
    is_stretched = not 0.85 < fit.wide / fit.tall < 1 / 0.85
    if fit.score < _LEAST_SCORE or is_stretched or firmness(before, now, fit, aspect) < _LEAST_FIRMNESS:
        return None
    return CameraOffset(fit.right, fit.down, fit.turn, math.sqrt(fit.wide * fit.tall))
