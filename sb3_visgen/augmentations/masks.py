"""Turn a segmentation into the mask that goes through the augmentations beside its image."""

from collections.abc import Sequence

import torch as th

from sb3_visgen.augmentations.background import Background
from sb3_visgen.augmentations.base import Augmentation, parts_of


def mask_reader(steps: Sequence[Augmentation]) -> Background | None:
    """The first background that names a segmentation by its key, which all must agree on."""
    readers = [part for part in parts_of(steps) if isinstance(part, Background) and isinstance(part.mask, str)]
    if len(keys := {str(reader.mask) for reader in readers}) > 1:
        raise ValueError(f"All backgrounds must use one segmentation, got {sorted(keys)}.")
    return next(iter(readers), None)


def background_mask(reader: Background, segmentation: th.Tensor | None, planes: th.Tensor, n_frames: int) -> th.Tensor:
    """1 where the segmentation of ``planes`` says background, as (batch, 1 or frames, height, width)."""
    if segmentation is None:
        raise ValueError(f"`mask={reader.mask!r}` is no key of the observation. Only `robustify` can read it from `info`.")
    size = planes.shape[2:]
    if segmentation.shape[-2:] != size:
        segmentation = segmentation.movedim(-1, 1)
    if segmentation.shape[-2:] != size or segmentation[0].numel() // size.numel() not in (1, n_frames):
        raise ValueError(f"The segmentation {reader.mask!r} must have the image's size, and one channel for each frame.")
    return reader.is_background(segmentation).reshape(planes.shape[0], -1, *size).to(planes.dtype)
