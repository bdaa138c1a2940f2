"""
All that a run needs to go on, in one file that is replaced whole or not at all.

The file is an SB3 model file with further members, so the algorithm's ``load`` opens it too.
"""

import io
import json
import pickle
import re
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_visgen.adapters.model_files import model_bytes
from sb3_visgen.experiments.runs.manifest import CHECKPOINT_FILE
from sb3_visgen.migrations.training_runs import restore_learning_curve, upgrade_settings
from sb3_visgen.storage.envelope import Envelope

_INFO, _STATE, _REPLAY = "checkpoint.json", "state.pkl", "replay_buffer.pkl"
# The episode logs that the zoo writes, and those of a run's earlier parts
_MONITOR = re.compile(r"(part\d+\.)?(\d+\.)?monitor\.csv")
_EVALUATIONS = (
    "best_mean_reward",
    "evaluations_timesteps",
    "evaluations_results",
    "evaluations_length",
    "evaluations_successes",
)


def _attributes(owner: Any, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in getattr(owner, "__dict__", {}).items() if name in names}


def _evaluators(callbacks: Sequence[BaseCallback]) -> list[EvalCallback]:
    return [callback for callback in callbacks if isinstance(callback, EvalCallback)]


def _load_header(path: Path, settings: dict[str, str]) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read(_INFO))
    return header | {"settings": upgrade_settings(header.get("settings", {}), settings)}


class Checkpoint:
    """The checkpoint of the run in ``folder``, which need not exist yet."""

    def __init__(self, folder: str | Path) -> None:
        self.path = Path(folder) / CHECKPOINT_FILE
        self._envelope = Envelope(self.path, format=1)

    def save(self, model: BaseAlgorithm, callbacks: Sequence[BaseCallback], settings: dict[str, str]) -> None:
        state = {
            "normalization": _attributes(model.get_vec_normalize_env(), ("obs_rms", "ret_rms")),
            "evaluations": [_attributes(callback, _EVALUATIONS) for callback in _evaluators(callbacks)],
        }
        with self._envelope.writing(settings) as (draft, header):
            draft.write_bytes(model_bytes(model))
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(_INFO, json.dumps(header | {"timesteps": model.num_timesteps}))
                archive.writestr(_STATE, pickle.dumps(state))
                monitors = self._monitors()
                for file in monitors:
                    # Under a name that no other part of the run has, so that a resumed one does not overwrite it.
                    prefix = "" if file.name.startswith("part") else f"part{len(monitors)}."
                    archive.write(file, prefix + file.name)
                if isinstance(model, OffPolicyAlgorithm):
                    with io.BufferedWriter(cast(io.RawIOBase, archive.open(_REPLAY, "w", force_zip64=True))) as member:
                        model.save_replay_buffer(member)

    def read_timesteps(self, settings: dict[str, str]) -> int:
        """The step at which it was saved. This raises unless a run with these settings can go on from it."""
        advice = "Restore that, or leave out --resume to start a new run."
        return self._envelope.read(partial(_load_header, settings=settings), settings, advice)["timesteps"]

    def restore_monitors(self) -> None:
        """Put the episode logs back as they were. Later episodes belong to training that was lost."""
        for file in self._monitors():
            file.unlink()
        with zipfile.ZipFile(self.path) as archive:
            archive.extractall(self.path.parent, [name for name in archive.namelist() if _MONITOR.fullmatch(name)])

    def restore(self, model: BaseAlgorithm, callbacks: Sequence[BaseCallback]) -> None:
        """Give a model that was loaded from this file, with an env, all that its ``load`` leaves out."""
        with zipfile.ZipFile(self.path) as archive:
            state = pickle.loads(archive.read(_STATE))
            if isinstance(model, OffPolicyAlgorithm):
                with io.BufferedReader(cast(io.RawIOBase, archive.open(_REPLAY))) as member:
                    model.load_replay_buffer(member)
                _end_episodes(model.replay_buffer)
        if state["normalization"]:
            vars(model.get_vec_normalize_env()).update(state["normalization"])
        for evaluator, evaluations in zip(_evaluators(callbacks), state["evaluations"], strict=False):
            vars(evaluator).update(evaluations)
        restore_learning_curve(model, state)
        for callback in callbacks:
            callback.n_calls = model.num_timesteps // model.n_envs

    def remove(self) -> None:
        self._envelope.remove()

    def _monitors(self) -> list[Path]:
        return [file for file in self.path.parent.iterdir() if _MONITOR.fullmatch(file.name)]


def _end_episodes(buffer: Any) -> None:
    """The resumed run begins new episodes, into which no return or next observation may reach."""
    last = buffer.pos - 1
    if isinstance(buffer, NStepReplayBuffer) and buffer.handle_timeout_termination:
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1
    elif buffer.optimize_memory_usage:
        buffer.dones[last] = 1
