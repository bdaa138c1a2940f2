"""The files of one call of ``robustify``: its checkpoint while it trains, and its copy afterwards."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from sb3_visgen.distillation.checkpoint import Checkpoint, StoredParts, stored_parts
from sb3_visgen.distillation.outcome import check_place, content_of, file_for, reject, save_copy
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.trainer import Trainer
from sb3_visgen.storage.files import sole_writer


class JobFiles:
    """:param save_path: Where the copy goes. Without one, only work that would be lost is written, to a temporary folder."""

    def __init__(self, student: Agent, save_path: str | os.PathLike | None) -> None:
        self._path = None if save_path is None else file_for(student, save_path)

    def locked(self) -> AbstractContextManager[None]:
        return nullcontext() if self._path is None else sole_writer(self._path)

    def stored_parts(self) -> StoredParts | None:
        return None if self._path is None else stored_parts(self._path)

    def check_room(self, student: Agent) -> None:
        if self._path is not None:
            check_place(self._path, len(content_of(student)))

    def begin(self, trainer: Trainer, teacher: Agent, identity: dict[str, Any], defaults: dict[str, Any]) -> None:
        """Put the trainer where the checkpoint of a call with the same ``identity`` has left off, or else at the start."""
        self._trainer, self._checkpoint = trainer, Checkpoint(self._path, identity)
        if (content := self._checkpoint.read(teacher.network, defaults)) is None:
            trainer.prepare()
        else:
            trainer.load_state_dict(content)

    def write_checkpoint(self) -> None:
        self._checkpoint.write(self._trainer.state_dict())

    @contextmanager
    def saved_if_stopped(self, source: FrameSource) -> Iterator[None]:
        try:
            yield
        except BaseException as stop:
            # An error of the first update is about the arguments, and a checkpoint would bar the call that mends them.
            is_first_update = self._trainer.is_training and not self._trainer.progress.steps
            if source.filled and not (is_first_update and isinstance(stop, Exception)):
                self._checkpoint.write_last(self._trainer.state_dict())
            raise

    def finish(self, student: Agent, failure: str | None) -> None:
        """Save the copy. If there is text about its ``failure``, save it apart and raise."""
        if failure is not None:
            rejection = reject(student, self._path, failure)
            self._checkpoint.remove()
            raise rejection
        if self._path is not None:
            save_copy(student, self._path)
        self._checkpoint.remove()
