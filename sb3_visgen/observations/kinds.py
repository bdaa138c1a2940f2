"""Guess what an image holds, when the user has not said."""

import re
from typing import Any

import numpy as np
import torch as th

COLOR, DEPTH, SEGMENTATION = "color", "depth", "segmentation"

_RGBD = r"rgb.?d(?:epth)?(?![a-z])"
_WORDS = re.compile(
    rf"(?P<{COLOR}>{_RGBD}|rgb|colou?r|gr[ae]y)|(?P<{DEPTH}>depth|disparity|distance_to)"
    rf"|(?P<{SEGMENTATION}>segm|semantic|(?<![a-z])(?:seg|masks?|labels?|ids)(?:map)?(?![a-z]))"
)


def _words(key: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()


def kind_by_name(key: str) -> str | None:
    """The last word that tells decides, so that ``depth_camera_rgb`` is colour."""
    matches = list(_WORDS.finditer(_words(key)))
    return matches[-1].lastgroup if matches else None


def kind_by_values(dtype: Any, low: float, high: float) -> str:
    """For frames of one channel. Grey goes up to 1 or 255, or is signed."""
    if low < 0 or high in (1, 255):
        return COLOR
    return DEPTH if np.issubdtype(dtype, np.floating) or dtype == np.uint16 else SEGMENTATION


def is_rgbd(key: str, high: th.Tensor) -> bool:
    """Whether the name says so, or every fourth plane has an upper bound of its own."""
    if high.shape[1] % 4:
        return False
    if re.search(_RGBD, _words(key)):
        return True
    bounds = high.amax((0, 2, 3)).view(-1, 4)
    white = bounds[0, 0]
    return bool((bounds[:, :3] == white).all() and (bounds[:, 3] != white).all())
