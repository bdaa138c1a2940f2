"""The course of one distillation: its stages, their checks, and the state from which it can resume."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from torch import nn
from tqdm.auto import tqdm

from sb3_visgen.checks import NAN_ADVICE
from sb3_visgen.distillation.checkpoint import Checkpoint
from sb3_visgen.distillation.dagger import Collector
from sb3_visgen.distillation.seen_check import SeenCheck, Verdict
from sb3_visgen.distillation.updates import Updates
from sb3_visgen.evaluation.playing import preserve_training_state
from sb3_visgen.optimizers import SoapAdam

# The teacher collects this share of the states, before any update.
_TEACHER_SHARE = 0.3
# Under a time budget, collecting takes at most this share of each stage's time.
_COLLECTING_SHARE = 0.3
# A check that takes more than this share of a time budget is slow: the room for a second one is better spent on updates.
_SLOW_CHECK_SHARE = 0.07
# As shares of a time budget: the most for the teacher's episodes of a check, and the least that must then be left to train
_MAX_CHECK_SHARE, _MIN_TRAINING_SHARE = 0.2, 0.25
# As shares of a time budget: the most for learning how long episodes are, and for the states that the teacher collects
_PREPARING_SHARE, _TEACHER_TIME_SHARE = 0.05, 0.1
_LOG_INTERVAL, _SAVE_SECONDS = 100, 600


@dataclass
class Settings:
    """See ``robustify``."""

    gradient_steps: int | None
    time_budget: float | None
    batch_size: int
    learning_rate: float
    clean_share: float
    front_end: bool
    bfloat16: bool
    seed: int
    n_eval_episodes: int | None


class _Stage(NamedTuple):
    """Its length, rate and share of augmented samples are relative to the settings. It fills the dataset up to ``states``."""

    name: str
    update: str
    length: float
    rate: float
    augmented: float
    states: float


_ALIGN = _Stage("alignment", "align", 0.12, 3.0, 1.0, _TEACHER_SHARE)
_REPAIR = _Stage("front end", "repair", 0.6, 3.0, 1.0, _TEACHER_SHARE)
_IMITATE = _Stage("robustify", "imitate", 1.0, 1.0, 1.0, 0.85)
# Only while the copy is behind its teacher
_EASE_OFF = [
    _Stage("easing off", "imitate", 0.1, 0.2, share, states) for share, states in [(0.6, 0.9), (0.3, 0.95), (0.1, 1.0)]
]


class Run:
    """
    :param collector: Holds the student, its dataset and its views
    :param check: None for no checks
    """

    def __init__(self, collector: Collector, check: SeenCheck | None, settings: Settings, checkpoint: Checkpoint) -> None:
        self._collector, self._check, self._settings, self._checkpoint = collector, check, settings, checkpoint
        self._time_budget = settings.time_budget or math.inf
        # The settings that decide where in its stages a run is after some updates and seconds
        self._plan = settings.gradient_steps, settings.time_budget, settings.n_eval_episodes
        self._policy, self._dataset = collector.student.policy, collector.dataset
        self._optimizer = SoapAdam(self._policy.parameters(), fused=True)
        main = [_REPAIR, _IMITATE._replace(length=0.4, rate=0.5)] if settings.front_end else [_IMITATE]
        if settings.front_end and collector.views.can_align:
            main[:1] = [_ALIGN, _REPAIR._replace(length=_REPAIR.length - _ALIGN.length)]
        self._stages = [*main, *_EASE_OFF] if check else [*main[:-1], main[-1]._replace(states=1.0)]
        self._n_main = len(main)
        # `done` is the share of the stage that is done, and `best` the best verdict with its weights.
        self._state: dict[str, Any] = {"stage": 0, "done": 0.0, "steps": 0, "seconds": 0.0, "collecting": 0.0, "best": None}

    @property
    def verdict(self) -> Verdict | None:
        return self._state["best"] and Verdict(*self._state["best"][0])

    def prepare(self) -> None:
        """Go on from the checkpoint if there is one, or else get the dataset ready."""
        content = self._checkpoint.read(self._collector.model.policy)
        if content is None:
            with preserve_training_state(self._collector.model, self._settings.seed):
                self._collector.prepare(self._settings.seed, time.monotonic() + _PREPARING_SHARE * self._time_budget)
            return
        self._policy.load_state_dict(content["policy"])
        self._optimizer.load_state_dict(content["optimizer"])
        self._dataset.load_state_dict(content["dataset"])
        self._state.update(content["state"])
        if content.get("plan") != self._plan:
            self._find_place()
        th.manual_seed(self._settings.seed + self._state["steps"])  # The run's own seed would repeat its first batches.

    def train(self, callback: BaseCallback, started: float, progress_bar: bool) -> None:
        """``started`` is when the time budget began."""
        settings, state = self._settings, self._state
        self._start_clock(started)
        self._steps: Iterator[Any] = self._collector.steps(settings.seed)
        self._collect(_TEACHER_SHARE, _TEACHER_TIME_SHARE * self._time_budget)
        self._collector.student_acts = True
        dtype = th.bfloat16 if settings.bfloat16 else th.float32
        self._updates = Updates(self._policy, self._dataset, self._collector.views, settings.batch_size, dtype)
        callback.on_training_start({"self": self._collector.student, "n_updates": state["steps"]}, {})
        while state["stage"] < len(self._stages):
            if not self._run_stage(self._stages[state["stage"]], callback, progress_bar):
                state["best"] = None  # No verdict is about these weights.
                break
            if self._check is not None and state["stage"] >= self._n_main - 1 and not self._is_behind(self._check):
                break
            state.update(stage=state["stage"] + 1, done=0.0)
        if state["best"] is not None:
            self._policy.load_state_dict(state["best"][1])
        callback.on_training_end()

    def _find_place(self) -> None:
        """Count the work so far against this call's budget, and go back to where that is in its stages."""
        state = self._state
        spent = max(state["steps"] / (self._settings.gradient_steps or math.inf), state["seconds"] / self._time_budget)
        last = min(state["stage"], self._n_main - 1)
        index = 0
        while index < last and spent >= self._stages[index].length:
            spent -= self._stages[index].length
            index += 1
        state.update(stage=index, done=min(spent / self._stages[index].length + 1e-9, 1.0), best=None)

    def _start_clock(self, started: float) -> None:
        """Play the teacher's part of the check, which tells how much of a time budget is left to train."""
        state = self._state
        self._start = started - state["seconds"]
        if self._check is not None:
            self._check.start(_MAX_CHECK_SHARE * self._time_budget, self._collector.n_envs)
        self._saved = now = time.monotonic()
        is_resumed = self._dataset.size > 0
        if is_resumed:  # The call that began this run has paid for the start already.
            self._start = now - state["seconds"]
        self._deadline = self._start + self._time_budget
        check_seconds = self._check.seconds if self._check else 0.0
        if not is_resumed and self._deadline - now - 1.5 * check_seconds < _MIN_TRAINING_SHARE * self._time_budget:
            raise ValueError(
                f"A `time_budget` of {self._time_budget:g} seconds leaves too little for training: {now - self._start:.1f} "
                f"have passed, and the last check will take {check_seconds:.1f}. Raise it, or lower `n_eval_episodes`."
            )

    def _run_stage(self, stage: _Stage, callback: BaseCallback, progress_bar: bool) -> bool:
        settings, state, logger = self._settings, self._state, self._collector.student.logger
        n_steps = math.inf if settings.gradient_steps is None else max(round(stage.length * settings.gradient_steps), 1)
        seconds, first_size = self._seconds_for(stage), self._dataset.size / self._dataset.capacity
        begun, first_done, collected, step = time.monotonic(), state["done"], state["collecting"], 0
        update, is_front_end = getattr(self._updates, stage.update), stage.update != "imitate"
        total = 100 if n_steps == math.inf else n_steps
        losses: list[float] = []
        with tqdm(total=total, desc=stage.name, disable=not progress_bar, mininterval=1.0) as progress:
            while state["done"] < 1:
                step += 1
                done = min(first_done + max(step / n_steps, (time.monotonic() - begun) / seconds) + 1e-9, 1.0)
                allowance = math.inf if settings.time_budget is None else _COLLECTING_SHARE * (time.monotonic() - begun)
                self._collect(first_size + min(1.25 * done, 1) * (stage.states - first_size), collected + allowance)
                # A short warm-up spares the teacher's weights Adam's first, full-size steps.
                rate = settings.learning_rate * stage.rate * min(20 * done, 1) * (1 + math.cos(math.pi * state["done"])) / 2
                self._optimizer.param_groups[0]["lr"] = rate
                self._optimizer.zero_grad()
                loss = update(1 - stage.augmented * (1 - settings.clean_share)).item()
                if not math.isfinite(loss):
                    raise ValueError(f"The loss is {loss} at update {state['steps'] + 1}. {NAN_ADVICE}")
                nn.utils.clip_grad_norm_(self._policy.parameters(), 5.0, error_if_nonfinite=True, foreach=True)
                self._optimizer.step()
                state.update(done=done, steps=state["steps"] + 1)

                progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
                progress.update(int(done * total) - progress.n)
                losses.append(loss)  # Not in the logger, which a callback may dump at a step of its own count
                if state["steps"] % _LOG_INTERVAL == 0 or done == 1:
                    logger.record(f"robustify/{stage.update}_loss" if is_front_end else "robustify/loss", fmean(losses))
                    losses.clear()
                    logger.record("robustify/learning_rate", rate)
                    logger.record("robustify/states", self._dataset.size * self._dataset.n_envs)
                    logger.dump(state["steps"])
                callback.update_locals({"loss": loss, "n_updates": state["steps"]})
                if not callback.on_step():
                    return False
                if time.monotonic() > self._saved + _SAVE_SECONDS:
                    self._checkpoint.write(self._content())
                    self._saved = time.monotonic()
        if is_front_end:
            self._updates.share_front_end()
        return True

    def _seconds_for(self, stage: _Stage) -> float:
        """The stage's whole length under a time budget, which keeps room for a check and, if that is fast, for easing off."""
        check = self._check.seconds if self._check else 0.0
        if check > _SLOW_CHECK_SHARE * self._time_budget:
            later, checks = self._stages[self._state["stage"] + 1 : self._n_main], 1.5 * check
        else:
            later = self._stages[self._state["stage"] + 1 : self._n_main + 1]
            checks = check * (1.2 + 2 * bool(later))
        left = max(self._deadline - time.monotonic() - checks, 1e-3)
        return left * stage.length / ((1 - self._state["done"]) * stage.length + sum(other.length for other in later) + 1e-9)

    def _collect(self, share: float, seconds: float) -> None:
        """Fill that share of the dataset, unless all collecting would then have taken more than ``seconds``."""
        dataset = self._dataset
        while dataset.size < dataset.window or (
            dataset.size < int(share * dataset.capacity) and self._state["collecting"] < seconds
        ):
            start = time.monotonic()
            next(self._steps)
            self._state["collecting"] += time.monotonic() - start

    def _is_behind(self, check: SeenCheck) -> bool:
        """Check the copy, keep it if it is the best so far, and say whether to go on."""
        verdict, logger = check.run(self._deadline), self._collector.student.logger
        logger.record("robustify/teacher_return", verdict.teacher)
        logger.record("robustify/seen_return", verdict.copy)
        logger.dump(self._state["steps"])
        if self.verdict is None or verdict.fall < self.verdict.fall:
            self._state["best"] = tuple(verdict), copy.deepcopy(self._policy.state_dict())
        self._steps = self._collector.steps(self._settings.seed)  # The check has used the env.
        return verdict.behind and time.monotonic() + 1.5 * check.seconds < self._deadline

    @contextmanager
    def saved_if_stopped(self) -> Iterator[None]:
        """An error of the first update is about the arguments, and a checkpoint would bar the call that mends them."""
        try:
            yield
        except BaseException as stop:
            is_first_update = self._collector.student_acts and not self._state["steps"]
            if self._dataset.size and not (is_first_update and isinstance(stop, Exception)):
                self._checkpoint.write_last(self._content())
            raise

    def _content(self) -> dict[str, Any]:
        return {
            "plan": self._plan,
            "state": self._state | {"seconds": time.monotonic() - self._start},
            "policy": self._policy.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "dataset": self._dataset.state_dict(),
        }
