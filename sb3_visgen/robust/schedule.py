"""The stages of a run, and how they share its updates and its time."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch as th

from sb3_visgen.robust.updates import Updates

# As shares of a time budget: the most for the teacher's episodes of a check, and the least that must then be left to train
_MAX_CHECK_SHARE, _MIN_TRAINING_SHARE = 0.2, 0.25
# A check that takes more than this share of a time budget is slow: the room for a second one is better spent on updates.
_SLOW_CHECK_SHARE = 0.07


class Stage(NamedTuple):
    """
    :param title: What its progress bar says
    :param update: Its kind of gradient step
    :param length: Its share of the updates
    :param rate: Its highest learning rate, as a multiple of the run's
    :param augmented: Its share of changed samples, as a multiple of the run's
    :param filled: How much of its final size the source has at the end, if it grows meanwhile
    :param arc: The part of the learning rate's fall that it covers, which the next stage may go on with
    """

    title: str
    update: Callable[[Updates, float], th.Tensor]
    length: float
    rate: float
    augmented: float = 1.0
    filled: float = 0.0
    arc: tuple[float, float] = (0.0, 1.0)

    def learning_rate(self, before: float, after: float) -> float:
        """For the update between those shares of the stage. A short warm-up spares trained weights Adam's first steps."""
        start, end = self.arc
        before, after = start + before * (end - start), start + after * (end - start)
        return self.rate * min(20 * after, 1) * (1 + math.cos(math.pi * before)) / 2


class Recipe(NamedTuple):
    """
    :param main: The stages that always run
    :param extra: Those that follow, one at a time, while a check finds the student behind its teacher
    :param first_share: How much of its final size a source that grows has before any update
    :param n_updates: The default number, for all main stages together
    :param n_states: The default number of states to collect from an env
    """

    main: list[Stage]
    extra: list[Stage]
    first_share: float
    n_updates: int
    n_states: int

    @property
    def is_frozen(self) -> bool:
        """Whether the policy stays as it is."""
        return all(stage.update is not Updates.imitate for stage in self.main)


_ALIGN = Stage("alignment", Updates.align, 0.2, 3.0)
_IMITATE = Stage("robustify", Updates.imitate, 1.0, 1.0, filled=0.85)
_EASING_OFF = [
    Stage("easing off", Updates.imitate, 0.1, 0.2, augmented, filled)
    for augmented, filled in [(0.6, 0.9), (0.3, 0.95), (0.1, 1.0)]
]


def choose_recipe(front_end: bool, frozen: bool, align: bool, has_gradient: bool) -> Recipe:
    """
    :param front_end: Whether the student has one
    :param frozen: Whether the policy behind it stays as it is
    :param align: Whether the front end aligns frames
    :param has_gradient: Whether the policy can guide the front end
    """
    if not front_end:
        return Recipe([_IMITATE], _EASING_OFF, 0.3, 10_000, 20_000)
    first = [_ALIGN] if align else []
    rest = 1 - _ALIGN.length * len(first)
    repair = Stage("front end", Updates.repair, rest, 2.0)
    if not frozen:
        main = [*first, repair._replace(length=rest / 2), _IMITATE._replace(length=rest / 2, rate=0.5)]
        return Recipe(main, _EASING_OFF, 0.3, 10_000, 20_000)
    guided = Stage("front end, guided", Updates.guide, 0.75 * rest, 2.0, arc=(0.25, 1.0))
    stages = [repair._replace(length=0.25 * rest, arc=(0.0, 0.25)), guided] if has_gradient else [repair]
    return Recipe([*first, *stages], [], 1.0, 3000, 6000)


def going_on(recipe: Recipe, aligns: bool) -> Recipe:
    """For a front end that has been trained already, and is only to be fitted to a place. Its alignment may be left alone."""
    stages = [stage for stage in recipe.main if aligns or stage.update is not Updates.align]
    total = sum(stage.length for stage in stages)
    main = [stage._replace(rate=stage.rate / 2, length=stage.length / total) for stage in stages]
    return recipe._replace(main=main, n_updates=1000, n_states=3000)


@dataclass
class Progress:
    """
    How far a run has come. A checkpoint holds these fields.

    :param stage: The index of the stage
    :param done: The share of that stage that is done
    :param steps: The updates so far
    :param seconds: The time so far
    :param collecting: The part of it in which the source has grown
    :param best: The fields of the best verdict so far, and the weights that got it
    """

    stage: int = 0
    done: float = 0.0
    steps: int = 0
    seconds: float = 0.0
    collecting: float = 0.0
    best: tuple[tuple[Any, ...], dict[str, th.Tensor]] | None = None


def _in_whole_updates(stages: list[Stage], n_updates: int) -> list[Stage]:
    """The same stages, with lengths that are whole updates and still add up to all of them."""
    ends = [round(n_updates * end) for end in accumulate(stage.length for stage in stages)]
    lengths = [max(end - start, 1) / n_updates for start, end in pairwise([0, *ends])]
    return [stage._replace(length=length) for stage, length in zip(stages, lengths, strict=True)]


class Schedule:
    """
    :param gradient_steps: The updates of the main stages, or None for as many as the time allows
    :param time_budget: The seconds for all, or None for no limit
    """

    def __init__(self, recipe: Recipe, gradient_steps: int | None, time_budget: float | None, has_check: bool) -> None:
        self._gradient_steps, self.time_budget = gradient_steps or math.inf, time_budget or math.inf
        *first, last = recipe.main if gradient_steps is None else _in_whole_updates(recipe.main, gradient_steps)
        self.n_main = len(recipe.main)
        self.stages = [*first, last, *recipe.extra] if has_check else [*first, last._replace(filled=1.0)]
        self.max_check_seconds = _MAX_CHECK_SHARE * self.time_budget
        self.start = time.monotonic()

    @property
    def deadline(self) -> float:
        return self.start + self.time_budget

    def require_room(self, check_seconds: float) -> None:
        """Raise if the time that is left, less that of the last check, is too little to train in."""
        now = time.monotonic()
        if self.deadline - now - 1.5 * check_seconds < _MIN_TRAINING_SHARE * self.time_budget:
            raise ValueError(
                f"A `time_budget` of {self.time_budget:g} seconds leaves too little for training: {now - self.start:.1f} "
                f"have passed, and the last check will take {check_seconds:.1f}. Raise it, or lower `n_eval_episodes`."
            )

    def updates_for(self, stage: Stage) -> float:
        return math.inf if self._gradient_steps == math.inf else max(round(stage.length * self._gradient_steps), 1)

    def seconds_for(self, progress: Progress, check_seconds: float) -> float:
        """The whole length of the present stage. It keeps room for a check and, if that is fast, for one more stage."""
        if check_seconds > _SLOW_CHECK_SHARE * self.time_budget:
            later = self.stages[progress.stage + 1 : self.n_main]
            n_checks = 1.5
        else:
            later = self.stages[progress.stage + 1 : self.n_main + 1]
            n_checks = 3.2 if later else 1.2
        seconds_left = max(self.deadline - time.monotonic() - n_checks * check_seconds, 1e-3)
        length = self.stages[progress.stage].length
        length_left = (1 - progress.done) * length + sum(stage.length for stage in later)
        return seconds_left * length / (length_left + 1e-9)

    def relocate(self, progress: Progress) -> None:
        """Count the work of a run that had another budget against this one, and go to where that is in the main stages."""
        spent = max(progress.steps / self._gradient_steps, progress.seconds / self.time_budget)
        last, index = min(progress.stage, self.n_main - 1), 0
        while index < last and spent >= self.stages[index].length:
            spent -= self.stages[index].length
            index += 1
        progress.stage, progress.best = index, None
        progress.done = min(spent / self.stages[index].length + 1e-9, 1.0)
