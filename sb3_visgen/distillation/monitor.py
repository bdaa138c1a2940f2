"""Show a run as it goes, call the user's callbacks, and keep its checkpoint fresh."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger
from tqdm.auto import tqdm

from sb3_visgen.distillation.agents import AlgorithmAgent
from sb3_visgen.distillation.callbacks import following
from sb3_visgen.distillation.env_frames import EnvFrames
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.schedule import Progress
from sb3_visgen.robust.seen_check import Verdict
from sb3_visgen.robust.trainer import Trainer, Update
from sb3_visgen.robust.updates import Updates

_LOG_INTERVAL, _SAVE_SECONDS = 100, 600


class Monitor:
    """
    The trainer's listener.

    :param callback: The user's callbacks as one, if the student is an SB3 algorithm
    :param save: Writes a checkpoint
    """

    def __init__(self, logger: Logger, callback: BaseCallback | None, save: Callable[[], None], progress_bar: bool) -> None:
        self._logger, self._callback, self._save, self._shows_bar = logger, callback, save, progress_bar
        self._bar: tqdm | None = None
        # Not in the logger, which a callback may dump at a step of its own count
        self._losses: list[float] = []

    def on_start(self, progress: Progress) -> None:
        self._saved = time.monotonic()
        if self._callback is not None:
            self._callback.on_training_start({"self": self._callback.model, "n_updates": progress.steps}, {})

    def on_update(self, progress: Progress, update: Update) -> bool:
        self._show(progress, update)
        self._log(progress, update)
        if self._callback is not None:
            self._callback.update_locals({"loss": update.loss, "n_updates": progress.steps})
            if not self._callback.on_step():
                return False
        if time.monotonic() > self._saved + _SAVE_SECONDS:
            self._save()
            self._saved = time.monotonic()
        return True

    def on_check(self, progress: Progress, verdict: Verdict) -> None:
        self._logger.record("robustify/teacher_return", verdict.teacher)
        self._logger.record("robustify/seen_return", verdict.copy)
        self._logger.dump(progress.steps)

    def on_end(self) -> None:
        self.close()
        if self._callback is not None:
            self._callback.on_training_end()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _show(self, progress: Progress, update: Update) -> None:
        total = 100 if update.stage_updates == math.inf else update.stage_updates
        if self._bar is None:
            self._bar = tqdm(total=total, desc=update.stage.title, disable=not self._shows_bar, mininterval=1.0)
        self._bar.set_postfix(loss=f"{update.loss:.3f}", refresh=False)
        self._bar.update(int(progress.done * total) - self._bar.n)
        if progress.done == 1:
            self.close()

    def _log(self, progress: Progress, update: Update) -> None:
        self._losses.append(update.loss)
        if progress.steps % _LOG_INTERVAL and progress.done < 1:
            return
        name = "loss" if update.stage.update is Updates.imitate else f"{update.stage.update.__name__}_loss"
        self._logger.record(f"robustify/{name}", fmean(self._losses))
        self._logger.record("robustify/learning_rate", update.learning_rate)
        self._logger.dump(progress.steps)
        self._losses.clear()


@contextmanager
def monitoring(
    student: Agent,
    source: FrameSource,
    trainer: Trainer,
    callback: MaybeCallback,
    logger: Logger | None,
    tensorboard_log: str | None,
    save: Callable[[], None],
    progress_bar: bool,
) -> Iterator[Monitor]:
    """A monitor for the arguments of ``robustify`` that have those names."""
    with ExitStack() as stack:
        if logger is None:
            logger = stack.enter_context(closing(configure_logger(0, tensorboard_log, "robustify")))
        callbacks = None
        if isinstance(student, AlgorithmAgent):
            venv = source.venv if isinstance(source, EnvFrames) else None
            callbacks = stack.enter_context(following(callback, student.model, venv, logger, trainer.expected_updates))
        elif callback is not None:
            raise ValueError("SB3's callbacks need an algorithm as their model. Follow this run with `logger` instead.")
        yield stack.enter_context(closing(Monitor(logger, callbacks, save, progress_bar)))
