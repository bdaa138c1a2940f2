"""Carry a segmentation through the augmentations as one more channel of each frame, so that it moves with the pixels."""

from collections.abc import Sequence

import torch as th

from sb3_visgen.augmentations import Augmentation, Background
from sb3_visgen.augmentations.base import as_frames
from sb3_visgen.augmentations.spec import parts_of


def mask_reader(steps: Sequence[Augmentation]) -> Background | None:
    """The first background that names a segmentation by its key, which all must agree on."""
    readers = [part for part in parts_of(steps) if isinstance(part, Background) and isinstance(part.mask, str)]
    if len(keys := {str(reader.mask) for reader in readers}) > 1:
        raise ValueError(f"All backgrounds must use one segmentation, got {sorted(keys)}.")
    return next(iter(readers), None)


def background_planes(reader: Background, segmentation: th.Tensor | None, planes: th.Tensor, n_frames: int) -> th.Tensor:
    """True where the segmentation says background, as (batch, 1 or frames, 1, height, width)."""
    if segmentation is None:
        raise ValueError(f"`mask={reader.mask!r}` is no key of the observation. Only `robustify` can read it from `info`.")
    size = planes.shape[2:]
    if segmentation.shape[-2:] != size:
        segmentation = segmentation.movedim(-1, 1)
    if segmentation.shape[-2:] != size or segmentation[0].numel() // size.numel() not in (1, n_frames):
        raise ValueError(f"The segmentation {reader.mask!r} must have the image's size, and one channel for each frame.")
    return reader.is_background(segmentation).reshape(planes.shape[0], -1, 1, *size)


def add_mask(planes: th.Tensor, mask: th.Tensor | None, n_frames: int) -> th.Tensor:
    """Without a mask, as when the agent acts, nothing is background."""
    frames = as_frames(planes, planes.shape[1] // n_frames)
    blank = th.zeros_like(frames[:, :, :1])
    return th.cat([frames, blank if mask is None else mask.expand_as(blank).to(planes.dtype)], dim=2).flatten(1, 2)


def drop_mask(planes: th.Tensor, n_frames: int) -> th.Tensor:
    return as_frames(planes, planes.shape[1] // n_frames)[:, :, :-1].flatten(1, 2)
