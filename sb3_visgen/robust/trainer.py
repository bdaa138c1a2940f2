"""Train a student to act on changed images as its teacher does on clean ones."""

import copy
import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch as th
from torch import nn

from sb3_visgen.checks import NAN_ADVICE, as_count, as_number
from sb3_visgen.devices import has_fast_bfloat16
from sb3_visgen.optimizers import SoapAdam
from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.agreement import Agreement
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.schedule import Progress, Recipe, Schedule, Stage
from sb3_visgen.robust.seen_check import Verdict
from sb3_visgen.robust.sources import FrameSource
from sb3_visgen.robust.updates import Updates

# As shares of a time budget: the most for getting the source ready, and for its first growth
_PREPARING_SHARE, _FIRST_GROWTH_SHARE = 0.05, 0.1
# Under a time budget, the source grows for at most this share of each stage's time.
_GROWTH_SHARE = 0.3
# The agents are compared on a batch for so many updates, which keeps that a small part of a short run.
_UPDATES_PER_TRIAL, _MAX_TRIALS = 50, 8
_MAX_GRADIENT = 5.0


def default_dtype(device: th.device) -> th.dtype:
    """A GPU waits for Python in updates this small, so the casts to bfloat16 would only slow it."""
    return th.bfloat16 if device.type == "cpu" and has_fast_bfloat16(device) else th.float32


@dataclass
class Settings:
    """The arguments of ``robustify`` that bear on training."""

    gradient_steps: int | None = None
    time_budget: float | None = None
    batch_size: int = 64
    learning_rate: float = 1e-3
    clean_share: float = 0.15
    n_eval_episodes: int | None = None
    dtype: th.dtype = th.float32
    seed: int = 0

    def __post_init__(self) -> None:
        if self.gradient_steps is not None:
            self.gradient_steps = as_count("gradient_steps", self.gradient_steps)
        if self.time_budget is not None:
            self.time_budget = as_number("time_budget", self.time_budget, low=1.0)
        if self.n_eval_episodes is not None:
            self.n_eval_episodes = as_count("n_eval_episodes", self.n_eval_episodes, minimum=0)
        self.batch_size = as_count("batch_size", self.batch_size)
        self.learning_rate = as_number("learning_rate", self.learning_rate)
        self.clean_share = as_number("clean_share", self.clean_share, high=1.0)
        self.seed = as_count("seed", self.seed, minimum=0)


class Update(NamedTuple):
    """One gradient step. ``stage_updates`` is the number in its stage, which is infinite if only the time limits it."""

    stage: Stage
    stage_updates: float
    loss: float
    learning_rate: float


class Listener(Protocol):
    """Follows a run. Each method gets its progress so far."""

    def on_start(self, progress: Progress) -> None: ...

    def on_update(self, progress: Progress, update: Update) -> bool:
        """False stops the run."""

    def on_check(self, progress: Progress, verdict: Verdict) -> None: ...

    def on_end(self) -> None: ...


class Trainer:
    """
    :param teacher: The original, which labels whatever the source has not
    :param student: The agent that is trained. If it has a front end, that is trained first.
    :param started: When the time budget began
    """

    def __init__(
        self,
        teacher: Agent,
        student: Agent,
        source: FrameSource,
        mix: Mix,
        recipe: Recipe,
        settings: Settings,
        started: float,
    ) -> None:
        self._teacher, self._student, self._source, self._mix = teacher, student, source, mix
        self._settings, self._recipe = settings, recipe
        self._check = None if settings.n_eval_episodes == 0 else source.seen_check(settings.n_eval_episodes)
        n_updates = settings.gradient_steps
        if n_updates is None and settings.time_budget is None:
            n_updates = recipe.n_updates
        self._schedule = Schedule(recipe, n_updates, settings.time_budget, has_check=self._check is not None)
        self._schedule.start = started
        # The settings that decide where in its stages a run is after some updates and seconds
        self._plan = n_updates, settings.time_budget, settings.n_eval_episodes
        self._optimizer = SoapAdam(student.network.parameters(), fused=True)
        self._is_resumed = False
        self.progress = Progress()
        # Whether the source has had its first growth, so that updates are being made
        self.is_training = False
        # Each kind of mild change with the verdict on the student's final weights, if they have been checked
        self.agreements: dict[str, Verdict] = {}
        self.expected_updates = n_updates or recipe.n_updates
        source.connect(student, mix, recipe.n_states)

    @property
    def verdict(self) -> Verdict | None:
        """That of the student's final weights."""
        return None if self.progress.best is None else Verdict(*self.progress.best[0])

    def prepare(self) -> None:
        """Call this or :meth:`load_state_dict` before :meth:`train`."""
        self._source.prepare(_PREPARING_SHARE * self._schedule.time_budget)

    def state_dict(self) -> dict[str, Any]:
        return {
            "plan": self._plan,
            "state": vars(self.progress) | {"seconds": time.monotonic() - self._schedule.start},
            "policy": self._student.network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "dataset": self._source.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._student.network.load_state_dict(state["policy"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._source.load_state_dict(state["dataset"])
        self.progress, self._is_resumed = Progress(**state["state"]), True
        self._schedule.start -= self.progress.seconds
        if state.get("plan") != self._plan:
            self._schedule.relocate(self.progress)
        th.manual_seed(self._settings.seed + self.progress.steps)  # The run's own seed would repeat its first batches.

    def train(self, listener: Listener) -> None:
        """Leave the student with the best weights that a check has seen, or with the last ones."""
        progress, schedule, settings = self.progress, self._schedule, self._settings
        self._start_check()
        self._grow(self._recipe.first_share, _FIRST_GROWTH_SHARE * schedule.time_budget)
        self.is_training = True
        updates = Updates(self._teacher, self._student, self._source, self._mix, settings.batch_size, settings.dtype)
        listener.on_start(progress)
        if not self._run_stages(updates, listener):
            progress.best = None  # No verdict is about these weights.
            self._choose_familiar_change()
        else:
            if progress.best is not None:
                self._student.network.load_state_dict(progress.best[1])
            if settings.n_eval_episodes != 0 and self._source.suits_teacher:
                self.agreements = self._agreement().verdicts()
        self._agreement().choose_unfamiliar_limits()
        listener.on_end()

    def _run_stages(self, updates: Updates, listener: Listener) -> bool:
        """False if the listener has stopped them."""
        progress, schedule = self.progress, self._schedule
        while progress.stage < len(schedule.stages):
            if not self._run_stage(updates, listener):
                return False
            if progress.stage >= schedule.n_main - 1:
                self._choose_familiar_change()
                if not self._is_behind(listener):
                    break
            progress.stage, progress.done = progress.stage + 1, 0.0
        return True

    def _choose_familiar_change(self) -> None:
        """A policy that is retrained has learned on repaired frames only, so its front end must repair all."""
        if self._recipe.is_frozen:
            self._agreement().choose_familiar_change()

    def _agreement(self) -> Agreement:
        n_batches = min(self.progress.steps // _UPDATES_PER_TRIAL + 1, _MAX_TRIALS)
        batch_size, seed = self._settings.batch_size // 2, self._settings.seed
        return Agreement(self._teacher, self._student, self._source, self._mix, n_batches, batch_size, seed)

    @property
    def _check_seconds(self) -> float:
        return 0.0 if self._check is None else self._check.seconds

    def _start_check(self) -> None:
        """Play the teacher's part of the check, which tells how much of a time budget is left to train."""
        if self._check is not None:
            self._check.start(self._schedule.max_check_seconds)
        if self._is_resumed:  # The call that began this run has paid for the start already.
            self._schedule.start = time.monotonic() - self.progress.seconds
        else:
            self._schedule.require_room(self._check_seconds)

    def _run_stage(self, updates: Updates, listener: Listener) -> bool:
        """False if the listener has stopped it."""
        progress, stage = self.progress, self._schedule.stages[self.progress.stage]
        n_updates, seconds = self._schedule.updates_for(stage), self._schedule.seconds_for(progress, self._check_seconds)
        before, filled_before, begun = copy.copy(progress), self._source.filled, time.monotonic()
        while progress.done < 1:
            elapsed = time.monotonic() - begun
            done = min(before.done + max((progress.steps + 1 - before.steps) / n_updates, elapsed / seconds) + 1e-9, 1.0)
            filled = filled_before + min(1.25 * done, 1) * (stage.filled - filled_before)
            self._grow(filled, math.inf if self._settings.time_budget is None else before.collecting + _GROWTH_SHARE * elapsed)
            rate = self._settings.learning_rate * stage.learning_rate(progress.done, done)
            loss = self._step(updates, stage, rate)
            progress.done, progress.steps = done, progress.steps + 1
            if not listener.on_update(progress, Update(stage, n_updates, loss, rate)):
                return False
        if self._student.front_end is not None and stage.update is not Updates.imitate:
            self._student.front_end.share()
        return True

    def _step(self, updates: Updates, stage: Stage, learning_rate: float) -> float:
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.zero_grad()
        loss = stage.update(updates, 1 - stage.augmented * (1 - self._settings.clean_share))
        loss.backward()
        gradient = nn.utils.clip_grad_norm_(self._student.network.parameters(), _MAX_GRADIENT, foreach=True)
        # An update's one wait for a GPU. It keeps NaN out of the weights, which a checkpoint would store.
        value, norm = th.stack([loss.detach(), gradient]).tolist()
        for name, number in [("loss", value), ("gradient", norm)]:
            if not math.isfinite(number):
                raise ValueError(f"The {name} is {number} at update {self.progress.steps + 1}. {NAN_ADVICE}")
        self._optimizer.step()
        return value

    def _grow(self, share: float, max_seconds: float) -> None:
        """``max_seconds`` limits all growth of the run."""
        start = time.monotonic()
        self._source.grow(share, max_seconds - self.progress.collecting, self.is_training)
        self.progress.collecting += time.monotonic() - start

    def _is_behind(self, listener: Listener) -> bool:
        """Check the student, keep it if it is the best so far, and say whether to go on."""
        if self._check is None:
            return False
        verdict = self._check.run(self._schedule.deadline)
        listener.on_check(self.progress, verdict)
        if self.verdict is None or verdict.fall < self.verdict.fall:
            self.progress.best = tuple(verdict), copy.deepcopy(self._student.network.state_dict())
        return verdict.behind and time.monotonic() + 1.5 * self._check.seconds < self._schedule.deadline
