"""Treat Dict observations and plain ones alike, as arrays or as tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.devices import to_device

# The key under which an observation that is no Dict is treated as one.
ONLY_KEY = "observation"


def space_entries(space: spaces.Space) -> dict[str, spaces.Space]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {ONLY_KEY: space}


def with_entries(space: spaces.Space, replacements: Mapping[str, spaces.Space]) -> spaces.Space:
    """The same space with some entries replaced. The keys keep their order."""
    entries = space_entries(space) | dict(replacements)
    return spaces.Dict(list(entries.items())) if isinstance(space, spaces.Dict) else entries[ONLY_KEY]


def space_shapes(space: spaces.Space) -> dict[str, tuple[int, ...] | None]:
    return {key: entry.shape for key, entry in space_entries(space).items()}


def to_entries(observations: Any) -> dict[str, Any]:
    """A new dict of the same arrays."""
    return dict(observations) if isinstance(observations, dict) else {ONLY_KEY: observations}


def from_entries(entries: dict[str, Any], like: Any) -> Any:
    """The inverse of ``to_entries(like)``."""
    return entries if isinstance(like, dict) else entries[ONLY_KEY]


def map_entries(function: Callable[[Any], Any], observations: Any) -> Any:
    return from_entries({key: function(value) for key, value in to_entries(observations).items()}, observations)


def to_tensors(batch: Any, device: th.device) -> Any:
    """Bytes stay bytes. All else becomes float32, as in SB3's preprocessing: torch lacks much for uint16, and MPS float64."""
    tensors = map_entries(th.as_tensor, batch)
    return map_entries(lambda x: to_device(x if x.dtype == th.uint8 else x.float(), device), tensors)


def to_dtype(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Cast, to the nearest value that an integer type holds."""
    if np.issubdtype(dtype, np.integer) and np.issubdtype(values.dtype, np.floating):
        # As a float, the largest integer of a wide type would round up and out of that type.
        values = values.astype(float).round().clip(np.iinfo(dtype).min, np.nextafter(np.iinfo(dtype).max + 1.0, 0))
    return values.astype(dtype)


def take_rows(batch: Any, index: int | list[int] | slice | th.Tensor) -> Any:
    return map_entries(lambda value: value[index], batch)


def count_rows(batch: Any) -> int:
    return len(next(iter(to_entries(batch).values())))


def unpadded_rows(batch: Any, image_keys: Sequence[str]) -> th.Tensor:
    """False for rows whose images (or vectors, if there are none) are all zero, which is how RecurrentPPO pads."""
    entries = to_entries(batch)
    rows = [entries[key].detach().reshape(len(entries[key]), -1) for key in image_keys or entries]
    return th.stack([(row.amax(1) != 0) | (row.amin(1) != 0) for row in rows]).any(0)
