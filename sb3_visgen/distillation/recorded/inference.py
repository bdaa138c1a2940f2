"""Work out the observation space of recordings, for an agent that does not know its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.observations.entries import ONLY_KEY, to_entries
from sb3_visgen.observations.image import ImageSpec, ValueRange
from sb3_visgen.observations.spec import ObservationSpec, find_image_keys

# Noise and resizing carry colours past black and white by up to this share of the range.
_OVERSHOOT = 0.1
# Values that stay below this are more likely metres or labels than a very dark picture from 0 to 255.
_MIN_BRIGHTNESS = 32


def color_extremes(images: np.ndarray, image: ImageSpec) -> ValueRange:
    """The lowest and the highest colour in a batch."""
    colors = image.to_planes(th.from_numpy(images.astype(np.float32)))[:, image.is_color().flatten()]
    if not colors.isfinite().all():
        raise ValueError(f"The recorded colours of {image.key!r} hold NaN or infinity.")
    return colors.min().item(), colors.max().item()


def lies_within(found: ValueRange, allowed: ValueRange) -> bool:
    slack = _OVERSHOOT * (allowed[1] - allowed[0])
    return allowed[0] - slack <= found[0] and found[1] <= allowed[1] + slack


def usual_range(low: float, high: float) -> ValueRange | None:
    ranges = [(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)] if high >= _MIN_BRIGHTNESS else [(0.0, 1.0), (-1.0, 1.0)]
    return next((usual for usual in ranges if lies_within((low, high), usual)), None)


def _any_value(values: np.ndarray) -> spaces.Box:
    dtype: Any = values.dtype
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, values.shape[1:], dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(low, high, values.shape[1:], dtype)


def _image_space(values: np.ndarray) -> spaces.Box:
    """Its bounds are those that an env would declare, as they help to tell colour from depth and labels."""
    widest, finite = _any_value(values), values[np.isfinite(values)]
    if values.dtype == np.uint8 or not finite.size:
        return widest
    low, high = usual_range(finite.min(), finite.max()) or (0 if finite.min() >= 0 else -np.inf, np.inf)
    return spaces.Box(max(low, widest.low.min()), min(high, widest.high.max()), values.shape[1:], widest.dtype)


def _with_range(image: ImageSpec, values: np.ndarray) -> ImageSpec:
    """The colours decide alone, as a frame may hold depth too."""
    if not image.n_colors or image.value_range is not None or values.dtype == np.uint8:
        return image
    low, high = color_extremes(values, image)
    if (found := usual_range(low, high)) is None:
        raise ValueError(
            f"The recorded colours of {image.key!r} go from {low:g} to {high:g}, and not from 0 to 1, from -1 to 1 or from 0 "
            "to 255. Set `value_range` to their black and white, or name the key in `depth_keys` if it is no picture."
        )
    return replace(image, value_range=found)


def infer_spec(batch: Any, layout: Mapping[str, Any]) -> ObservationSpec:
    """:param batch: Observations from all over the recordings"""
    entries = to_entries(batch)
    boxes: dict[str, spaces.Space] = {key: _any_value(values) for key, values in entries.items()}

    def whole() -> spaces.Space:
        return spaces.Dict(list(boxes.items())) if isinstance(batch, dict) else boxes[ONLY_KEY]

    boxes |= {key: _image_space(entries[key]) for key in find_image_keys(whole(), layout.get("image_keys"))}
    spec = ObservationSpec.infer(whole(), **layout)
    if not spec.images:
        shapes = ", ".join(f"{key!r} of shape {box.shape}" for key, box in boxes.items())
        raise ValueError(
            f"The recordings have no image: each observation is {shapes}. Their first axis must count the observations. "
            "Name a very small image in `image_keys`."
        )
    return replace(spec, images={key: _with_range(image, entries[key]) for key, image in spec.images.items()})
