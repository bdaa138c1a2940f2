"""Read segmentations from an env's ``info``."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from sb3_visgen.observations.entries import to_tensors


def stack_masks(
    wanted: dict[str, int], earlier: dict[str, th.Tensor], get_infos: Callable[[], list[dict[str, Any]]], starts: np.ndarray
) -> dict[str, th.Tensor]:
    """``info`` has the segmentation of the newest frame only. This stacks as many as ``wanted`` says."""
    masks = {}
    for key, n_frames in wanted.items():
        if key not in (infos := get_infos())[0]:
            raise ValueError(f"`mask={key!r}` is no key of the observation, and the env's `info` has only {list(infos[0])}.")
        newest = to_tensors(np.stack([np.squeeze(info[key]) for info in infos]), th.device("cpu"))[:, None]
        masks[key] = newest.repeat_interleave(n_frames, 1)
        if key in earlier:
            masks[key][~starts] = th.cat([earlier[key][:, 1:], newest], dim=1)[~starts]
    return masks
