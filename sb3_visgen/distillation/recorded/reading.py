"""Tell recordings from an env, and hand each kind to its reader."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.save_util import load_from_pkl

from sb3_visgen.distillation.recorded.arrays import from_arrays, join_alike, one_episode
from sb3_visgen.distillation.recorded.buffers import from_replay, from_rollout
from sb3_visgen.distillation.recorded.footage import from_footage
from sb3_visgen.distillation.recorded.minari_datasets import from_dataset, is_dataset, is_dataset_folder, open_dataset
from sb3_visgen.observations.spec import MIN_IMAGE_SIDE, ObservationSpec
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.storage.media import PHOTO_SUFFIXES, VIDEO_SUFFIXES, list_files, reading

_ARRAY_SUFFIXES, _BUFFER_SUFFIX = (".npy", ".npz"), ".pkl"
_KINDS = {"arrays": _ARRAY_SUFFIXES, "videos": VIDEO_SUFFIXES, "photos": PHOTO_SUFFIXES}
_FOLDER_SUFFIXES = (*_ARRAY_SUFFIXES, *VIDEO_SUFFIXES, *PHOTO_SUFFIXES)


class Recorded(NamedTuple):
    """:param is_standardized: Whether the observations have been through the agent's ``VecNormalize``, if it has one"""

    episodes: Episodes
    is_standardized: bool = False


def _names_a_path(text: str) -> bool:
    """An env id may have a slash too, but does not begin or end as a path does."""
    is_spelled_so = text.lower().endswith((*_FOLDER_SUFFIXES, _BUFFER_SUFFIX, "/", os.sep)) or text.startswith((".", "~"))
    return is_spelled_so or os.path.isabs(text) or os.path.exists(text)


def is_recorded(frames: Any) -> bool:
    """Whether the second argument of ``robustify`` is meant as recordings, and not as an env."""
    if isinstance(frames, str):
        return _names_a_path(frames)
    return isinstance(frames, np.ndarray | th.Tensor | Mapping | list | tuple | os.PathLike | BaseBuffer) or is_dataset(frames)


def _load(path: Path) -> Any:
    """An array, or a dict of them."""
    with reading(path):
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return content
        with content as archive:
            return dict(archive)


def _open_array_file(path: Path) -> Episodes | dict[str, np.ndarray]:
    """A .npy file is mapped anew for each batch, as a process may keep only some hundred files open."""
    if isinstance(content := _load(path), dict):
        return content
    return Episodes(lambda places: one_episode(_load(path)).read(places), one_episode(content).lengths)


def open_array_files(files: Sequence[Path], of_images: bool = True) -> list[Episodes | dict[str, np.ndarray]]:
    """What each holds. Files of one picture each are instead the frames of one episode for each folder, as photos are."""
    shape = getattr(_load(files[0]), "shape", ()) if of_images and len(files) > 1 else ()
    if len(shape) > 3 or sum(side >= MIN_IMAGE_SIDE for side in shape) != 2:
        return list(map(_open_array_file, files))

    def read(places: np.ndarray) -> np.ndarray:
        return one_episode([np.array(_load(files[place])) for place in places]).spread(len(places))

    return [Episodes(read, np.array([len(list(run)) for _, run in groupby(file.parent for file in files)]))]


def are_unnamed(content: Mapping[str, Any]) -> bool:
    """Whether the arrays of a file have the names that ``np.savez(file, *episodes)`` gives them."""
    return bool(content) and all(re.fullmatch(r"arr_\d+", str(name)) for name in content)


def _from_array_file(content: Any, space: spaces.Space | None) -> Episodes:
    if isinstance(content, dict) and not isinstance(space, spaces.Dict):
        if len(content) == 1:
            (content,) = content.values()
        elif are_unnamed(content):
            return join_alike([from_arrays(array, space) for array in content.values()], list(content))
    return from_arrays(content, space)


def files_of(paths: Sequence[Path]) -> tuple[str, list[Path]]:
    """Their kind, and the files, with each folder replaced by its own."""
    files = [file for path in paths for file in (list_files(path, _FOLDER_SUFFIXES) if path.is_dir() else [path])]
    examples: dict[str, Path] = {}
    for file in files:
        if not file.exists():
            raise FileNotFoundError(f"There is no file or folder {file} to read frames from.")
        kind = next((kind for kind, suffixes in _KINDS.items() if file.suffix.lower() in suffixes), None)
        if kind is None:
            raise ValueError(f"Cannot read frames from {file}. Its name must end in {', '.join(_FOLDER_SUFFIXES)}.")
        examples.setdefault(kind, file)
    if len(examples) > 1:
        found = " and ".join(f"{kind} ({file})" for kind, file in examples.items())
        raise ValueError(f"The recordings must be of one kind, but there are {found}. Pass a list of the files to use.")
    return next(iter(examples)), files


def _from_paths(paths: Sequence[Path], spec: ObservationSpec | None, layout: Mapping[str, Any], n_states: int) -> Recorded:
    if len(paths) == 1 and is_dataset_folder(paths[0]):
        return read_recordings(open_dataset(paths[0]), spec, layout, n_states)
    if len(paths) == 1 and paths[0].suffix.lower() == _BUFFER_SUFFIX and paths[0].exists():
        with reading(paths[0]):
            content = load_from_pkl(paths[0])
        if not isinstance(content, BaseBuffer):
            raise ValueError(f"{paths[0]} must hold one of SB3's buffers, but holds a {type(content).__name__}.")
        return read_recordings(content, spec, layout, n_states)
    kind, files = files_of(paths)
    if kind != "arrays":
        return Recorded(from_footage(files, spec, layout, n_states))
    space = None if spec is None else spec.space
    parts = [_from_array_file(content, space) for content in open_array_files(files)]
    return Recorded(join_alike(parts, list(map(str, files[: len(parts)]))))


def read_recordings(frames: Any, spec: ObservationSpec | None, layout: Mapping[str, Any], n_states: int) -> Recorded:
    """
    :param frames: Anything that :func:`is_recorded`
    :param spec: What the agent observes, if it knows
    :param layout: The user's options
    :param n_states: The most observations to decode
    """
    items = frames if isinstance(frames, list | tuple) else [frames]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return _from_paths([Path(item).expanduser() for item in items], spec, layout, n_states)
    if isinstance(frames, ReplayBuffer):
        return Recorded(from_replay(frames))
    if isinstance(frames, RolloutBuffer):
        return Recorded(from_rollout(frames), is_standardized=True)
    if is_dataset(frames):
        return Recorded(from_dataset(frames, n_states))
    return Recorded(from_arrays(frames, None if spec is None else spec.space))
