"""
Work out from footage how a camera shows a place: its backgrounds, light, blur and pose.

All frames here are in [0, 1], as (frames, colours, height, width).
"""

import math

import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.place import View
from sb3_visgen.augmentations.sensor import blurred
from sb3_visgen.robust.camera_offset import camera_offset

_MAX_FRAMES = 320
# Each pixel is compared with the same one of so many frames. Colours within that distance are alike.
_N_COMPARED, _ALIKE = 24, 0.12
# In the footage, a pixel is taken out if fewer than the first share are alike. In training, it moves below the second.
_RARE, _MOVING = 0.1, 0.5
# Colours are counted in so many steps of each channel.
_N_STEPS = 8
# A colour of the task's objects belongs to the place if it covers this much more of the footage than of training.
_MORE_IN_PLACE = 0.03
# The objects have kept their colours if the footage has at least this share of the pixels of them that training has.
_KNOWN_COLORS_SHARE = 0.3
_N_FILLS = 8
# The deviations that are tried, as shares of the shorter side, and the share of all steps between pixels that are edges
_BLURS, _EDGE_SHARE = (0.01, 0.015, 0.02, 0.025, 0.03), 0.01
# A smaller move of the camera, in shares of a side, is within the error of its estimate.
_LEAST_MOVE = 0.02


def _at_most(frames: th.Tensor, n: int) -> th.Tensor:
    return frames[:: math.ceil(len(frames) / n)]


def _usualness(frames: th.Tensor) -> th.Tensor:
    """For each pixel, the share of frames that have its colour in its place, as (frames, 1, height, width)."""
    n_alike = th.zeros_like(frames[:, :1])
    for other in frames[th.linspace(0, len(frames) - 1, _N_COMPARED).long()]:
        n_alike += (frames - other).square().mean(1, keepdim=True) < _ALIKE**2
    return n_alike / _N_COMPARED


def _color_numbers(frames: th.Tensor) -> th.Tensor:
    steps = (frames * _N_STEPS).long().clamp(0, _N_STEPS - 1)
    return (steps * _N_STEPS ** th.arange(frames.shape[1])[:, None, None]).sum(1, keepdim=True)


def _object_colors(seen: th.Tensor, footage: th.Tensor) -> tuple[th.Tensor, float]:
    """The pixels of the footage that have a colour of the task's objects, and the share of those objects that they are."""
    known, filmed = _color_numbers(seen), _color_numbers(footage)
    moving = known[_usualness(seen) < _MOVING]
    counts = [x.flatten().bincount(minlength=_N_STEPS ** seen.shape[1]) for x in (known, moving, filmed)]
    in_training, on_objects, in_footage = counts[0] / known.numel(), counts[1] / known.numel(), counts[2] / filmed.numel()
    is_theirs = (on_objects > in_training / 4) & (in_footage < 1.5 * in_training + _MORE_IN_PLACE)
    # Any light leaves some greys, so vivid colours tell the most.
    vividness = seen.amax(1, keepdim=True) - seen.amin(1, keepdim=True) + 0.01
    weights = known.flatten().bincount(vividness.flatten() ** 2, len(is_theirs))[is_theirs]
    found = (in_footage / in_training)[is_theirs].clamp(max=1)
    return is_theirs[filmed], float(weights @ found / weights.sum()) if is_theirs.any() else 1.0


def share_of_objects(seen: th.Tensor, frames: th.Tensor) -> float:
    """How much of the colours of the task's objects the frames have, where training has 1."""
    return _object_colors(seen, frames)[1]


def _without(frames: th.Tensor, is_object: th.Tensor) -> th.Tensor:
    """Those pixels and their neighbours are filled in from other frames, or else from beside them."""
    is_object = F.max_pool2d(is_object.float(), 3, 1, 1) > 0
    from_other_frames = [(len(frames) * (3 * index + 3) // (3 * _N_FILLS + 1), 0) for index in range(_N_FILLS)]
    from_beside = [(sign * frames.shape[3] // parts, 3) for parts in (16, 8, 4) for sign in (1, -1)]
    filled, is_missing = frames, is_object
    for distance, axis in from_other_frames + from_beside:
        fits = is_missing & ~is_object.roll(distance, axis)
        filled, is_missing = th.where(fits, frames.roll(distance, axis), filled), is_missing & ~fits
    return filled


def _sharpness(frames: th.Tensor) -> float:
    """How much of a strong edge's rise over three pixels falls on the steepest one. Contrast does not count."""
    steps = th.cat([frames.diff(dim=axis).unfold(axis, 3, 1).reshape(-1, 3) for axis in (2, 3)])
    rises, edges = steps.sum(1).abs().topk(max(int(_EDGE_SHARE * len(steps)), 1))
    return float((steps[edges].abs().amax(1) / rises.clamp(min=1e-3)).mean())


def _blur(seen: th.Tensor, footage: th.Tensor) -> float:
    seen, wanted = _at_most(seen, _N_COMPARED), _sharpness(_at_most(footage, _N_COMPARED))
    deviations = [share * min(seen.shape[2:]) for share in _BLURS]
    sharpness = {0.0: _sharpness(seen)} | {size: _sharpness(blurred(seen, th.tensor(size))) for size in deviations}
    return min(sharpness, key=lambda size: abs(sharpness[size] - wanted))


def view_of(seen: th.Tensor, footage: th.Tensor) -> View:
    """
    The backdrops lack whatever moves, and the task's objects even if they stand still, as they do when an agent fails.

    A front end that met those in a background would learn to paint them over. Other things that stand still stay in.
    """
    frames = _at_most(footage, _MAX_FRAMES)
    has_object_color, share = _object_colors(seen, frames)
    backdrops = (255 * _without(frames, (_usualness(frames) < _RARE) | has_object_color)).round().byte()
    view, offset = View(backdrops, share >= _KNOWN_COLORS_SHARE, _blur(seen, frames)), camera_offset(seen, footage)
    if offset is None:
        return view._replace(knows_pose=False)
    turn = math.radians(offset.turn)
    if max(abs(offset.right), abs(offset.down), abs(turn) / 2, abs(offset.zoom - 1) / 2) < _LEAST_MOVE:
        return view
    return view._replace(shift=(offset.right, offset.down), turn=turn, zoom=offset.zoom)
