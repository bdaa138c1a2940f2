"""
Work out from footage how a camera shows a place: its backgrounds, light, blur and pose.

All frames here are in [0, 1], as (frames, colours, height, width).
"""

import math

import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.color_cells import cells_of, shade
from sb3_visgen.augmentations.geometric import CameraMove, warp
from sb3_visgen.augmentations.place import View
from sb3_visgen.augmentations.sensor import blurred
from sb3_visgen.robust.alignment import FrameAlignment
from sb3_visgen.robust.camera_offset import USUAL_ERROR, camera_offset
from sb3_visgen.robust.place_colors import MOVING, PlaceColors, place_colors, usualness

_MAX_FRAMES, _N_MEASURED = 320, 24
# A pixel is rare if less than the first share of the frames are alike there, and still if more than the second are.
_RARE, _STILL = 0.1, 0.85
# A colour is vivid if its channels differ by more.
_VIVID = 0.35
_N_FILLS = 8
# The deviations that are tried, as shares of the shorter side, and the share of all steps between pixels that are edges
_BLURS, _EDGE_SHARE = (0.01, 0.015, 0.02, 0.025, 0.03), 0.01
# An alignment agrees with the estimate of a move if it is within this share of the move, and within so many half sides.
_AGREEING_SHARE, _AGREEING_DISTANCE = 0.75, 0.08


def _at_most(frames: th.Tensor, n: int) -> th.Tensor:
    return frames[:: math.ceil(len(frames) / n)]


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
    seen, wanted = _at_most(seen, _N_MEASURED), _sharpness(_at_most(footage, _N_MEASURED))
    deviations = [share * min(seen.shape[2:]) for share in _BLURS]
    sharpness = {0.0: _sharpness(seen)} | {size: _sharpness(blurred(seen, th.tensor(size))) for size in deviations}
    return min(sharpness, key=lambda size: abs(sharpness[size] - wanted))


def _moved_back(frames: th.Tensor, view: View) -> th.Tensor:
    """As the camera of training would have shown them. A blend of pixels would blur their textures."""
    (right, down), aspect = view.shift, frames.shape[3] / frames.shape[2]
    cos, sin = math.cos(view.turn), math.sin(view.turn)
    shift = -th.tensor([[cos * right + sin / aspect * down, cos * down - sin * aspect * right]]) / view.zoom
    move = CameraMove(th.tensor([view.turn]), th.tensor([1 / view.zoom]), shift, th.zeros(1, 2))
    return warp(frames.flatten(0, 1)[None], move, nearest=True).view_as(frames)


def _backdrops(frames: th.Tensor, colors: PlaceColors) -> th.Tensor:
    """
    They lack the task's objects even if those stand still, as they do when an agent fails, and whatever else is seldom there.

    A front end learns to paint over all that it meets in a background. So things whose colours are new stay in.
    """
    share, cells = usualness(frames), cells_of(frames)
    # A dull colour that never moves is more likely an edge of the room than the task's object.
    is_task = colors.is_task[cells] & ((share < _STILL) | (frames.amax(1, True) - frames.amin(1, True) > _VIVID))
    is_shadow = (shade(frames, frames.median(0).values) > 0) & (share < MOVING)
    is_stranger = F.max_pool2d(colors.is_stranger[cells].float(), 3, 1, 1) > 0
    return (255 * _without(frames, is_task | ((is_shadow | (share < _RARE)) & ~is_stranger))).round().byte()


def unmoved_view(seen: th.Tensor, footage: th.Tensor) -> View:
    """Of a camera that stands where it did in training."""
    frames = _at_most(footage, _MAX_FRAMES)
    blur = _blur(seen, frames)
    colors = place_colors(blurred(seen, th.tensor(blur)) if blur else seen, frames)
    return View(_backdrops(frames, colors), seen.median(0).values, colors.recolorings, blur)


def view_of(seen: th.Tensor, footage: th.Tensor) -> View:
    view, offset = unmoved_view(seen, footage), camera_offset(seen, footage)
    if offset is None:
        return view._replace(knows_pose=False)
    if offset.size < USUAL_ERROR:
        return view
    view = view._replace(shift=(offset.right, offset.down), turn=math.radians(offset.turn), zoom=offset.zoom)
    return view._replace(backdrops=_moved_back(view.backdrops, view))


@th.no_grad()
def finds_move(alignment: FrameAlignment, footage: th.Tensor, view: View) -> bool:
    """Whether the camera has moved, and the alignment finds about that move in the footage."""
    shift = 2 * alignment.extent.flatten() * alignment.extent.new_tensor(view.shift)
    wanted = th.cat([view.zoom * shift.new_tensor([math.cos(view.turn), math.sin(view.turn)]), shift])
    found = alignment(_at_most(footage, _MAX_FRAMES).to(shift.device))[-1].median(0).values
    move, error = alignment.size_of(th.stack([wanted, alignment.unmoved[0] + found - wanted])).flatten().tolist()
    return error < min(_AGREEING_SHARE * move, _AGREEING_DISTANCE)
