"""Clutter that only its colour tells from a thing of the scene."""

from typing import NamedTuple

import torch as th

from sb3_visgen.augmentations.base import Augmentation, per_sample, signed
from sb3_visgen.augmentations.disguises import Dye, dyed
from sb3_visgen.augmentations.sensor import blurred

_MAX_COPIES, _SECOND_COPY_SHARE = 2, 0.6
# As shares of the frame's shorter side: how far a pixel's surroundings reach, and the radius of the disc that is copied
_REACH, _MIN_RADIUS, _MAX_RADIUS = 0.1, 0.09, 0.15
# The most that a copy is moved, down and across, as shares of the frame
_MAX_MOVE = 0.3, 0.4
# A thing's hue must differ so much from that around it. A grey one takes no dye, so nothing would tell it from its copy.
_LEAST_HUE_CONTRAST = 0.15
# Between these contrasts with the disc's rim, a pixel turns from the surface behind the thing into the thing.
_CLEAR, _OPAQUE = 0.03, 0.09


class Copies(NamedTuple):
    """
    :param cover: How far each pixel belongs to the thing, as (batch, frames, 1, height, width)
    :param is_shown: As (batch, copies)
    :param moves: In pixels down and across, as (batch, copies, 2)
    :param dyes: The draws of a :class:`Dye` for each copy
    """

    cover: th.Tensor
    is_shown: th.Tensor
    moves: th.Tensor
    dyes: th.Tensor


class Decoys(Augmentation):
    """
    Put one or two dyed copies of a small coloured thing elsewhere in the frame, with their shading and shadows.

    A front end that has learned that a thing may have any colour would else take all real clutter for that thing.
    """

    n_draws = 3 + _MAX_COPIES * (2 + Dye.n_draws)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Copies:
        x = x.float()
        place, size, lot = draws[:, :3].unbind(1)
        moves, dyes = draws[:, 3:].reshape(len(x), _MAX_COPIES, -1).split([2, Dye.n_draws], dim=2)
        centre, is_found = _find_coloured_thing(x[:, -1:], place)
        radius = min(x.shape[3:]) * (_MIN_RADIUS + (_MAX_RADIUS - _MIN_RADIUS) * size)
        moves = th.stack([signed(moves[..., axis]) * _MAX_MOVE[axis] * x.shape[3 + axis] for axis in (0, 1)], dim=2)
        is_shown = th.stack([is_found, is_found & (lot < _SECOND_COPY_SHARE)], dim=1)
        return Copies(_cover(x, centre, per_sample(radius)), is_shown, moves.long(), dyes)

    def transform(self, x: th.Tensor, copies: Copies) -> th.Tensor:
        changed = x = x.float()
        for index in range(_MAX_COPIES):
            thing = th.cat([dyed(x, copies.dyes[:, index]), copies.cover], dim=2)
            colors, cover = _moved(thing, copies.moves[:, index]).split([x.shape[2], 1], dim=2)
            changed = th.lerp(changed, colors, per_sample(copies.is_shown[:, index]) * cover * (1 - copies.cover))
        return changed


def _find_coloured_thing(frames: th.Tensor, draws: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """The index of a random pixel whose hue stands out from its surroundings, and whether the frame has any."""
    detail = frames - blurred(frames, frames.new_full((), _REACH * min(frames.shape[3:])))
    contrast = (detail - detail.mean(2, keepdim=True)).square().sum(2).flatten(1)
    chances = contrast.square().cumsum(1)
    return (chances < draws[:, None] * chances[:, -1:]).sum(1), contrast.amax(1) > _LEAST_HUE_CONTRAST**2


def _cover(x: th.Tensor, centre: th.Tensor, radius: th.Tensor) -> th.Tensor:
    """What stands out within a disc from the usual colour of its rim."""
    height, width = x.shape[3:]
    down = th.arange(height, device=x.device)[:, None] - per_sample(centre // width)
    across = th.arange(width, device=x.device) - per_sample(centre % width)
    distance = (down.square() + across.square()).sqrt()
    is_inside = distance < radius
    rim = th.where(is_inside & (distance > radius - 2), x[:, -1:], th.nan)
    contrast = (x - rim.flatten(3).nanmedian(3).values[..., None, None]).abs().amax(2, keepdim=True)
    return is_inside * ((contrast - _CLEAR) / (_OPAQUE - _CLEAR)).clamp(0, 1)


def _moved(x: th.Tensor, moves: th.Tensor) -> th.Tensor:
    """By whole pixels, with zeros where the frame has left."""
    down, across = (
        (th.arange(length, device=x.device)[:, None] - th.arange(length, device=x.device) == per_sample(move)).to(x.dtype)
        for length, move in zip(x.shape[3:], moves.unbind(1), strict=True)
    )
    return down @ x @ across.mT
