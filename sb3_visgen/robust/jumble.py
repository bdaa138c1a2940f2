"""
Make clean frames unlike any that a source has, so that a front end learns to read them and not to recall them.

Recordings of sampled actions may never show a gauge at its end, and a front end would then paint it where it used to be.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch as th

from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.background import Background
from sb3_visgen.augmentations.base import change_rows, parts_of
from sb3_visgen.devices import to_device
from sb3_visgen.observations.entries import from_entries, to_entries
from sb3_visgen.observations.image import ImageSpec

# The side of a block and its farthest move, in pixels of a side of up to 127
_BLOCK, _REACH, _USUAL_SIDE = 4, 2, 64
_SAMPLE_SHARE, _BLOCK_SHARE = 0.8, 0.4
# A pixel belongs to an object if a colour is off by this share of the range from its median in so many samples.
_CONTRAST, _N_USUAL = 0.16, 15


def move_blocks(planes: th.Tensor, is_object: th.Tensor, window: int) -> th.Tensor:
    """
    Fill some small blocks of each sample from a place close by. Objects stay whole, as a front end goes by their shapes.

    :param planes: Of shape (batch, planes, height, width)
    :param is_object: The same with one plane
    :param window: All planes of so many successive samples get the same moves.
    """
    n, n_planes, height, width = planes.shape
    scale = max(min(height, width) // _USUAL_SIDE, 1)
    block, reach = _BLOCK * scale, _REACH * scale
    grid = height // block + 2, width // block + 2
    moves = th.randint(-reach, reach + 1, (n // window, 2, *grid)) * (th.rand(n // window, 1, *grid) < _BLOCK_SHARE)
    moves = to_device(moves.repeat_interleave(window, 0), planes.device)

    rows, columns = th.arange(height, device=planes.device)[:, None], th.arange(width, device=planes.device)
    top, left = th.randint(block, (2,)).tolist()
    down, across = moves[:, :, (rows + top) // block, (columns + left) // block].unbind(1)
    sources = ((rows + down).clamp(0, height - 1) * width + (columns + across).clamp(0, width - 1)).view(n, 1, -1)
    moved = planes.flatten(2).gather(2, sources.expand(-1, n_planes, -1)).view(planes.shape)
    from_object = is_object.flatten(2).gather(2, sources).view(is_object.shape)
    return th.where(is_object | from_object, planes, moved)


def _move_around_objects(planes: th.Tensor, usual: th.Tensor, shape: ImageSpec, window: int) -> th.Tensor:
    black, white = shape.black_and_white() or (0, 1)
    distances = (planes.float() - usual).abs() * shape.is_color(planes.device)
    return move_blocks(planes, distances.amax(1, keepdim=True) > _CONTRAST * (white - black), window)


def jumbled(raw: Any, augmenter: ObservationAugmenter, draws: Sequence[th.Tensor], window: int) -> Any:
    """
    The observations with :func:`move_blocks` done to most colour images.

    Those that the draws may give a new background are spared. Only what a front end recalls can tell the task from that.
    """
    entries = to_entries(raw)
    for key, image, image_draws in augmenter.by_image(draws):
        if not image.shape.n_colors:
            continue
        planes = image.shape.to_planes(entries[key])
        chosen = (th.rand(len(planes) // window) < _SAMPLE_SHARE).repeat_interleave(window)
        for step, step_draws in zip(image.steps, image_draws, strict=True):
            if any(isinstance(part, Background) for part in parts_of([step])):
                chosen &= step_draws[:, 0] >= step.p
        usual = planes[::window][:_N_USUAL].float().median(0).values
        move = partial(_move_around_objects, usual=usual, shape=image.shape, window=window)
        entries[key] = image.shape.from_planes(change_rows(chosen, move, [planes], planes))
    return from_entries(entries, raw)
