"""The file from which a stopped distillation goes on."""

import pickle
import re
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch as th
from torch import nn

from sb3_visgen.migrations.robustify_checkpoints import upgrade_checkpoint
from sb3_visgen.storage.envelope import Envelope
from sb3_visgen.storage.settings import settings_as_text

_SUFFIX = ".partial"
# The part that each version of the repairing network has added
_ADDED_PARTS = {2: "overview", 3: "sharpener", 4: "edges", 5: "contrast"}
# The weights of such a network, in a policy or before a module. The user's own may have the names of those parts.
_OF_REPAIR = re.compile(r"\.(front_ends|repairs)\.\d+\.")


class _CpuPickler(pickle.Pickler):
    """So that a run that began on a GPU can go on without one."""

    def reducer_override(self, obj: Any) -> Any:
        is_on_gpu = isinstance(obj, th.Tensor) and not obj.is_cpu
        return obj.cpu().__reduce_ex__(pickle.DEFAULT_PROTOCOL) if is_on_gpu else NotImplemented


def _envelope(path: Path) -> Envelope:
    return Envelope(path, format=9, settings_key="identity")


def _load(path: Path) -> dict[str, Any]:
    with open(path, "rb") as file:
        return pickle.load(file)


class StoredParts(NamedTuple):
    """Whether the copy of a stopped run has a front end and an alignment, and the version of its repairing network."""

    front_end: bool
    alignment: bool
    version: int


def stored_parts(save_path: Path) -> StoredParts | None:
    """Those of the stopped run for that path. None if no checkpoint can be read."""
    with suppress(Exception):  # `Checkpoint.read` says what is wrong with the file.
        content = _load(save_path.with_suffix(_SUFFIX))
        parts = {part for key in content["policy"] if _OF_REPAIR.search(key) for part in key.split(".")}
        version = max((number for number, part in _ADDED_PARTS.items() if part in parts), default=1)
        return StoredParts(content["identity"]["front_end"] == "True", "alignment" in parts, version)
    return None


class Checkpoint:
    """
    :param save_path: Where the copy will be saved. Without one, only a run that is stopped writes a checkpoint.
    :param identity: What a call must agree on to go on from it
    """

    def __init__(self, save_path: Path | None, identity: dict[str, Any]) -> None:
        self._path = None if save_path is None else save_path.with_suffix(_SUFFIX)
        self._identity = settings_as_text(identity)

    def read(self, teacher: nn.Module, defaults: dict[str, Any]) -> dict[str, Any] | None:
        """None if there is no checkpoint. ``defaults`` has the parts of the identity that a call may leave out."""
        if self._path is None or not self._path.is_file():
            return None

        def load(path: Path) -> dict[str, Any]:
            return upgrade_checkpoint(_load(path), self._identity, defaults, teacher)

        return _envelope(self._path).read(load, self._identity, "Restore that, or move it away.")

    def write(self, content: dict[str, Any]) -> None:
        """For a run that goes on. A checkpoint that does not fit is no reason to give it up."""
        if self._path is not None:
            try:
                self._dump(content, self._path)
            except OSError as error:
                warnings.warn(f"Cannot write {self._path}, so the run cannot resume from here: {error}", stacklevel=1)

    def write_last(self, content: dict[str, Any]) -> None:
        """For a run that an exception is stopping, which no error of the disk may hide. It says where the work is."""
        try:
            message = self._keep(content)
        except OSError as error:
            message = f"Cannot save the run so far: {error}"
        print(message, file=sys.stderr)

    def remove(self) -> None:
        if self._path is not None:
            _envelope(self._path).remove()

    def _keep(self, content: dict[str, Any]) -> str:
        if self._path is None:
            spare = self._dump_to_spare(content)
            return f"The run so far is in {spare}. To go on, repeat the call with save_path={str(spare.with_suffix(''))!r}."
        try:
            self._dump(content, self._path)
        except OSError as error:
            spare = self._dump_to_spare(content)
            return f"The run so far is in {spare} ({error}). To go on, move it to {self._path} and run the same again."
        return f"The run so far is in {self._path}. To go on, run the same again."

    def _dump_to_spare(self, content: dict[str, Any]) -> Path:
        spare = Path(tempfile.mkdtemp(prefix="robustify_"), f"copy{_SUFFIX}")
        self._dump(content, spare)
        return spare

    def _dump(self, content: dict[str, Any], path: Path) -> None:
        with _envelope(path).writing(self._identity) as (draft, header), open(draft, "wb") as file:
            _CpuPickler(file).dump(header | content)
