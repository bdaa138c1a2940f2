"""Watch over a run: save it now and then and whenever it stops, and stop it when its numbers are no longer finite."""

import math
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_visgen.checks import NAN_ADVICE
from sb3_visgen.observations.entries import to_entries
from sb3_visgen.storage.signals import on_stop_signal

# Unless every rollout is to be saved, saving takes at most this share of the time.
_MAX_SAVING_SHARE = 0.05


class CheckpointGuard(BaseCallback):
    """
    :param save: Writes a checkpoint
    :param save_last: Writes the checkpoint with which a run stops
    :param interval: Seconds between checkpoints. If negative, only a stop causes one.
    """

    def __init__(self, save: Callable[[], None], save_last: Callable[[], None], interval: float) -> None:
        super().__init__()
        self._save, self._save_last = save, save_last
        self._interval = math.inf if interval < 0 else interval
        self._due = time.monotonic() + self._interval
        self._signal: int | None = None
        self._rollout_start: int | None = None  # The step count at the start of the latest rollout
        self._is_updating = self._has_stopped = False

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        def note(number: int) -> None:
            self._signal = number
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.

        # Under submitit, Slurm announces a time limit with SIGUSR2, to every process of the job.
        with on_stop_signal(note, "SIGINT", "SIGUSR2"):
            yield

    @contextmanager
    def around_learn(self) -> Iterator[None]:
        """Put this around ``learn``."""
        try:
            yield
        except FloatingPointError:
            raise
        except BaseException as error:
            self._check_model()  # NaN weights first show as some error of PyTorch's.
            if self._rollout_start is not None:
                self._stop_if_told()  # The signal may have reached the processes of the envs first.
            if self._has_begun() and not self._has_stopped:
                self._stop(type(error).__name__)
            if isinstance(error, KeyboardInterrupt):  # The zoo would take the run for finished.
                raise SystemExit(128 + signal.SIGINT) from error
            raise
        self._check_model()

    def _on_rollout_start(self) -> None:
        self._rollout_start, self._is_updating = self.model.num_timesteps, False
        self._check_losses()
        self._stop_if_told()
        if time.monotonic() >= self._due:
            self._save_and_go_on()

    def _save_and_go_on(self) -> None:
        start = time.monotonic()
        try:
            self._checkpoint(self._save)
        except OSError as error:
            failure = f"No checkpoint at step {self.model.num_timesteps:,}: {error}."
            warnings.warn(f"{failure} Training goes on, and any earlier one stays.", stacklevel=1)
        if self._interval:  # Else the next one is due already.
            now = time.monotonic()
            self._due = now + max(self._interval, (now - start) / _MAX_SAVING_SHARE)

    def _on_step(self) -> bool:
        # Before they reach the replay buffer, and with it a checkpoint.
        for values in (self.locals.get("rewards"), *to_entries(self.locals.get("new_obs")).values()):
            if isinstance(values, np.ndarray) and values.dtype.kind == "f" and not np.isfinite(values).all():
                raise self._failure("A reward or observation of the environment")
        self._stop_if_told()
        return True

    def _on_rollout_end(self) -> None:
        self._is_updating = True

    def _has_begun(self) -> bool:
        """An error in the first rollout or update is about the settings, and a checkpoint would bar a change to them."""
        if not self._rollout_start:
            return False
        return not self._is_updating or self.model._n_updates > 0

    def _checkpoint(self, save: Callable[[], None]) -> None:
        self._check_model()
        assert self._rollout_start is not None
        self.model.num_timesteps = self._rollout_start  # The steps of an unfinished rollout have taught nothing.
        save()

    def _stop_if_told(self) -> None:
        if self._signal is not None:
            number, self._signal = self._signal, None
            self._stop(signal.Signals(number).name)
            sys.exit(128 + number)

    def _stop(self, cause: str) -> None:
        self._has_stopped = True
        self._checkpoint(self._save_last)
        print(
            f"{cause}: saved step {self.model.num_timesteps:,}. To go on, repeat the command with --resume.", file=sys.stderr
        )

    def _check_losses(self) -> None:
        for name, value in self.logger.name_to_value.items():
            if name.endswith("loss") and not np.isfinite(value):
                raise self._failure(name)

    def _check_model(self) -> None:
        if not hasattr(self, "model"):  # `learn` failed before it came to its callbacks.
            return
        self._check_losses()
        for name, weights in self.model.policy.state_dict().items():
            if not weights.isfinite().all():
                raise self._failure(f"The loss has diverged, as the weight {name}")

    def _failure(self, subject: str) -> FloatingPointError:
        return FloatingPointError(
            f"{subject} is NaN or infinite at step {self.model.num_timesteps:,}. Any earlier checkpoint stays. {NAN_ADVICE}"
        )
