"""Sort footage of any kind into the clips of each entry of an agent's observation."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from sb3_visgen.distillation.recorded.arrays import from_arrays, is_table, shape_of
from sb3_visgen.distillation.recorded.footage import Run, RunReader, whole_runs
from sb3_visgen.distillation.recorded.reading import are_unnamed, files_of, open_array_files
from sb3_visgen.observations.entries import space_entries, to_entries
from sb3_visgen.observations.spec import MIN_IMAGE_SIDE, ObservationSpec
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.storage.media import PHOTO_SUFFIXES

_KINDS = "a video, a folder of frames, an array, a .npy or .npz file, a list of those, or a dict with one for each camera"


@dataclass(frozen=True)
class Clip:
    """
    One entry over one or more episodes.

    :param read: The rows at some places, which rise from call to call. A video may lack its last ones.
    :param lengths: Those of its episodes
    :param decoded_size: The height and width of a video or of photos, whose rows are RGB bytes. None for arrays.
    """

    read: Callable[[np.ndarray], np.ndarray]
    lengths: np.ndarray
    decoded_size: tuple[int, int] | None = None


Clips = list[tuple[str, Clip]]


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _has_paths(item: Any) -> bool:
    if isinstance(item, Mapping | list | tuple):
        return any(map(_has_paths, item.values() if isinstance(item, Mapping) else item[:1]))
    return _is_path(item)


def _has_pictures(item: Any) -> bool:
    return _has_paths(item) or sum(side >= MIN_IMAGE_SIDE for side in shape_of(item)[1:]) >= 2


def _only_camera(spec: ObservationSpec) -> str:
    if len(cameras := list(spec.color_images)) != 1:
        raise ValueError(
            f"The agent has the cameras {cameras}, so say which of them the footage is from, as {{{cameras[0]!r}: ...}} "
            f"(in a command, {cameras[0]}=PATH)."
        )
    return cameras[0]


def _check_keys(given: Mapping[str, Any], spec: ObservationSpec) -> None:
    """Other entries are left out, unless one may be a camera under a wrong name."""
    known = space_entries(spec.space)
    is_complete = spec.color_images.keys() <= given.keys()
    for key, item in given.items():
        if key not in known and (_has_paths(item) or (not is_complete and _has_pictures(item))):
            raise ValueError(f"The footage has {key!r}, but the agent observes {list(known)}.")


def _decoded(run: Run, key: str, spec: ObservationSpec) -> Clip:
    if (image := spec.color_images.get(key)) is None:
        raise ValueError(f"{key!r} is no colour image, so {run.place} cannot stand for it. Give it as an array.")
    return Clip(RunReader(run, (image.height, image.width)), np.array([len(run.items)]), run.own_size())


def _from_paths(paths: Sequence[Any], key: str | None, spec: ObservationSpec) -> Clips:
    kind, files = files_of([Path(path).expanduser() for path in paths])
    if kind == "arrays":
        contents = open_array_files(files, of_images=key is None or key in spec.images)
        return [clip for content in contents for clip in find_clips(content, spec, key)]
    camera = key or _only_camera(spec)
    return [(camera, _decoded(run, camera, spec)) for run in whole_runs(files)]


def _from_episodes(episodes: Episodes, key: str | None, spec: ObservationSpec) -> Clips:
    if not len(episodes):
        return []
    if not isinstance(example := episodes.spread(1), dict):
        return [(key or _only_camera(spec), Clip(episodes.read, episodes.lengths))]
    _check_keys(example, spec)

    def read(name: str, places: np.ndarray) -> np.ndarray:
        return to_entries(episodes.read(places))[name]

    return [(name, Clip(partial(read, name), episodes.lengths)) for name in example if name in space_entries(spec.space)]


def _from_dict(footage: Mapping[str, Any], key: str | None, spec: ObservationSpec) -> Clips:
    if key is not None and key in footage:
        return find_clips(footage[key], spec, key)
    if are_unnamed(footage):
        return [clip for item in footage.values() for clip in find_clips(item, spec, key)]
    known = [name for name in footage if name in space_entries(spec.space)]
    if not known and not _has_paths(footage):  # As in a file with frames and their times, under any names
        pictures = [item for item in footage.values() if len(footage) == 1 or _has_pictures(item)]
        if len(pictures) == 1:
            return find_clips(pictures[0], spec, key)
    _check_keys(footage, spec)
    return [clip for name in known for clip in find_clips(footage[name], spec, name)]


def _is_clip(item: Any, key: str | None, spec: ObservationSpec) -> bool:
    """Whether an item of a list is footage of its own, and not one step."""
    if _has_paths(item) or isinstance(item, Mapping | tuple):
        return _has_paths(item)
    shape = shape_of(item)
    if key is not None and key not in spec.images:
        return len(shape) > len(space_entries(spec.space)[key].shape or ())
    stacks = [image.space.shape[0] for image in spec.images.values() if len(image.space.shape) == 4]
    return len(shape) > 4 or (len(shape) == 4 and shape[0] not in stacks)


def find_clips(footage: Any, spec: ObservationSpec, key: str | None = None) -> Clips:
    """
    Each clip with the key of its entry, in the order given.

    :param key: The entry that all of the footage is of, if that is known
    """
    if _is_path(footage):
        return _from_paths([footage], key, spec)
    if isinstance(footage, Mapping) and (_has_paths(footage) or not is_table(footage, spec.space)):
        return _from_dict(footage, key, spec)
    if not isinstance(footage, np.ndarray | th.Tensor | Mapping | list | tuple | Episodes):
        raise ValueError(f"Footage must be {_KINDS}, but got a {type(footage).__name__}.")
    if isinstance(footage, list | tuple) and footage:
        if all(_is_path(item) and Path(item).suffix.lower() in PHOTO_SUFFIXES for item in footage):
            return _from_paths(footage, key, spec)
        if _is_clip(footage[0], key, spec):
            return [clip for item in footage for clip in find_clips(item, spec, key)]
    return _from_episodes(from_arrays(footage, spec.space), key, spec)
