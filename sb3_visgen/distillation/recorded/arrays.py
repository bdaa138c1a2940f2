"""Recordings in arrays, tensors, lists and dicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.observations.entries import space_entries, to_entries
from sb3_visgen.observations.spec import MIN_IMAGE_SIDE, find_image_keys
from sb3_visgen.robust.episodes import Episodes

# The names under which data sets keep observations, the marks of episodes, and what else a step has
_OBSERVATIONS = ("observations", "obs")
_STARTS = ("episode_starts", "is_first")
_ENDS = ("dones", "terminals", "terminations", "truncations", "timeouts", "is_last")
_OTHERS = ("actions", "acts", "rewards")


def _as_numbers(values: Any) -> np.ndarray:
    if isinstance(values, th.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == th.bfloat16 else values
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"Recordings must hold numbers, but these hold {type(next(array.flat, None)).__name__} objects.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _take(column: Any, places: np.ndarray) -> np.ndarray:
    if isinstance(column, np.ndarray | th.Tensor):
        return _as_numbers(column[places])
    return np.stack([_as_numbers(column[int(place)]) for place in places])


def shape_of(values: Any) -> tuple[int, ...]:
    """Without making one array of a list."""
    if isinstance(values, list | tuple):
        return (len(values), *(shape_of(values[0]) if values else ()))
    return tuple(values.shape if hasattr(values, "shape") else _as_numbers(values).shape)


def _length(name: str, column: Any) -> int:
    if isinstance(column, Mapping):
        raise ValueError(f"{name} is a dict inside the observation. Give each of its arrays a key of its own.")
    if not shape_of(column):
        raise ValueError(f"{name} must have a row for each observation, but is a single {type(column).__name__}.")
    if isinstance(column, list | tuple) and len(shapes := set(map(shape_of, column))) > 1:
        raise ValueError(f"{name} must have one shape throughout, but has {' and '.join(map(str, sorted(shapes)[:2]))}.")
    return len(column)


def one_episode(observations: Any) -> Episodes:
    """:param observations: An array, a tensor or a list with a row for each observation, or a dict of them"""
    if not isinstance(observations, Mapping):
        length = _length("An observation", observations)
        return Episodes(lambda places: _take(observations, places), np.array([length]))
    lengths = {key: _length(repr(key), column) for key, column in observations.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"Each key of the recordings must have a row for each observation, but they have {lengths}.")
    columns = dict(observations)
    return Episodes(
        lambda places: {key: _take(column, places) for key, column in columns.items()}, np.array([max(lengths.values())])
    )


def join_alike(parts: Sequence[Episodes], names: Sequence[str]) -> Episodes:
    """The episodes of all parts that are not empty. They must agree in their keys, shapes and types."""
    kinds: dict[str, str] = {}
    for part, name in zip(parts, names, strict=True):
        if len(part):
            entries = sorted(to_entries(part.spread(1)).items())
            kinds.setdefault(", ".join(f"{key!r} as {entry.dtype} {entry.shape[1:]}" for key, entry in entries), name)
    if len(kinds) > 1:
        (first, first_name), (second, second_name), *_ = kinds.items()
        raise ValueError(f"All recordings must be alike, but {first_name} has {first}, and {second_name} has {second}.")
    return Episodes.join([part for part in parts if len(part)] or parts[:1])


def _is_episode(item: Any, space: spaces.Space | None) -> bool:
    """Whether an item of a list is a run of observations. It would else be one observation, which may be a stack."""
    if isinstance(item, list | tuple) and item and isinstance(item[0], Mapping):
        return True
    if isinstance(item, Mapping) and (key := _table_key(item, space)) is not None:
        return _is_episode(item[key], space)
    shapes = [shape_of(entry) for entry in (item.values() if isinstance(item, Mapping) else [item])]
    known = [] if space is None else [sorted(space_entries(space)[key].shape or ()) for key in find_image_keys(space)]
    if any(sorted(shape) in known for shape in shapes):
        return False
    # No stack is as deep as an image is wide. A shorter first axis may also count the envs of a VecEnv.
    return any(sum(side >= MIN_IMAGE_SIDE for side in shape[1:]) >= 2 and shape[0] > MIN_IMAGE_SIDE for shape in shapes)


def _from_list(items: Sequence[Any], space: spaces.Space | None) -> Episodes:
    first = items[0]
    if isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping):
        raise ValueError("The recordings hold an (observation, info) pair, as `reset` returns it. Keep only the observation.")
    if _is_episode(first, space) or _differ_only_in_length(items):
        return join_alike([from_arrays(item, space) for item in items], [f"episode {index}" for index in range(len(items))])
    if not isinstance(first, Mapping):
        return one_episode(items)
    if any(not isinstance(item, Mapping) or item.keys() != first.keys() for item in items):
        raise ValueError(f"Each observation of the recordings must have the keys of the first, {list(first)}.")
    return _from_table({key: [item[key] for item in items] for key in first}, space)


def _differ_only_in_length(items: Sequence[Any]) -> bool:
    largest = (max(map(shape_of, item.values()), key=len) if isinstance(item, Mapping) else shape_of(item) for item in items)
    shapes = set(largest)
    return len({shape[:1] for shape in shapes}) > 1 and all(len(shape) > 2 for shape in shapes if shape != (0,))


def _table_key(table: Mapping[str, Any], space: spaces.Space | None) -> str | None:
    """The key of the observations, if a dict is a data set of steps and not itself the observations."""
    key = next((key for key in _OBSERVATIONS if key in table), None)
    if isinstance(space, spaces.Dict) and space.spaces.keys() <= table.keys():
        return None
    return key if space is not None or table.keys() & {*_STARTS, *_ENDS, *_OTHERS} else None


def is_table(table: Mapping[str, Any], space: spaces.Space) -> bool:
    """Whether a dict is a data set of steps, or marks its episodes."""
    return bool((table.keys() - space_entries(space).keys()) & {*_OBSERVATIONS, *_STARTS, *_ENDS})


def _from_table(table: Mapping[str, Any], space: spaces.Space | None) -> Episodes:
    marks = {key: _as_numbers(table[key]).astype(bool).ravel() for key in (*_STARTS, *_ENDS) if key in table}
    if (key := _table_key(table, space)) is not None:
        episodes = from_arrays(table[key], space)
    else:
        wanted = space.spaces.keys() if isinstance(space, spaces.Dict) else set()
        kept = wanted if wanted and wanted <= table.keys() else table.keys() - marks.keys()
        episodes = one_episode({key: column for key, column in table.items() if key in kept})
    starts = np.zeros(len(episodes), bool)
    starts[episodes.starts[episodes.lengths > 0]] = True
    for key, mark in marks.items():
        # One episode may keep the observation after its last step.
        if len(mark) not in (len(starts), len(starts) - 1):
            raise ValueError(f"The recordings have {len(starts)} observations, but {len(mark)} rows of {key!r}.")
        if len(mark) == len(starts):
            starts |= mark if key in _STARTS else np.roll(mark, 1)
    return Episodes.split(episodes.read, starts)


def from_arrays(frames: Any, space: spaces.Space | None) -> Episodes:
    """:param space: What the agent observes, if it knows"""
    if isinstance(frames, Episodes):
        return frames
    if isinstance(frames, Mapping):
        return _from_table(frames, space)
    if isinstance(frames, list | tuple) and frames:
        return _from_list(frames, space)
    return one_episode(frames)
