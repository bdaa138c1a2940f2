"""The file from which a stopped distillation goes on."""

import pickle
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy

from sb3_visgen.adapters.policies import unscale_actions
from sb3_visgen.storage.envelope import Envelope
from sb3_visgen.storage.settings import settings_as_text

_SUFFIX = ".partial"


class _CpuPickler(pickle.Pickler):
    """So that a run that began on a GPU can go on without one."""

    def reducer_override(self, obj: Any) -> Any:
        is_on_gpu = isinstance(obj, th.Tensor) and not obj.is_cpu
        return obj.cpu().__reduce_ex__(pickle.DEFAULT_PROTOCOL) if is_on_gpu else NotImplemented


def _envelope(path: Path) -> Envelope:
    return Envelope(path, format=2, settings_key="identity")


def _upgrade_labels(labels: dict[str, th.Tensor], teacher: BasePolicy) -> None:
    """For older files: in format 1, continuous actions went from -1 to 1 between their bounds, and no action was masked."""
    if "action" in labels:
        labels["action"] = unscale_actions(labels["action"], teacher.action_space)
    if isinstance(teacher, MaskableActorCriticPolicy):
        shape = *labels["value"].shape[:2], len(teacher.state_dict()["action_net.bias"])
        labels["action_masks"] = th.ones(shape, dtype=th.bool)


class Checkpoint:
    """
    :param save_path: Where the copy will be saved. Without one, only a run that is stopped writes a checkpoint.
    :param identity: What a call must agree on to go on from it
    """

    def __init__(self, save_path: Path | None, identity: dict[str, Any]) -> None:
        self._path = None if save_path is None else save_path.with_suffix(_SUFFIX)
        self._identity = settings_as_text(identity)

    def read(self, teacher: BasePolicy) -> dict[str, Any] | None:
        """None if there is no checkpoint."""
        if self._path is None or not self._path.is_file():
            return None
        content = _envelope(self._path).read(self._load, self._identity, "Restore that, or move it away.")
        if content["format"] == 1:
            *_, labels = content["dataset"]["tables"]
            _upgrade_labels(labels, teacher)
        return content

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

    def _load(self, path: Path) -> dict[str, Any]:
        with open(path, "rb") as file:
            content = pickle.load(file)
        # For older files: a setting that they did not record is taken to be the same.
        content["identity"] = self._identity | content["identity"]
        return content
