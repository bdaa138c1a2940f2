"""Judge a student with no env and no reward: by how well it agrees, on changed images, with its teacher on clean ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch as th

from sb3_visgen.augmentations.mixes import MILD_CHANGES
from sb3_visgen.observations.entries import to_tensors
from sb3_visgen.patching import eval_mode
from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.loss import action_distance
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.outputs import Context, Outputs, from_columns, to_columns
from sb3_visgen.robust.seen_check import Verdict, compare_scores
from sb3_visgen.robust.sources import Batch, FrameSource

UNCHANGED = "unchanged"
# An agreement of 0 is at least this share of the range of actions away from the wanted one.
_LEAST_BLIND_SHARE = 0.1
# Frames pass untouched up to the change that spares this share of what the repair costs under mild changes. Sparing the
# rest would take a far higher threshold, below which a new texture of familiar colours would pass too.
_SPARED_SHARE = 0.8
# The threshold of unfamiliarity is set on so many observations for each batch of a measure, so many at a time.
_KNOWN_PER_BATCH, _KNOWN_AT_ONCE = 256, 64


class _Trial(NamedTuple):
    """The observations of one batch under one change, and the distance of each agent's actions from the wanted ones."""

    kind: str
    observations: Any
    rival: th.Tensor
    student: th.Tensor
    # That of the teacher's action in another state
    blind: th.Tensor


class Agreement:
    """
    Tries both agents under a mild change of every kind.

    An agreement of 1 is the teacher's action on the clean image, and 0 is as far from it as its action in another state.

    :param n_batches: The batches that each measure takes
    :param batch_size: The observations in each
    """

    def __init__(
        self, teacher: Agent, student: Agent, source: FrameSource, mix: Mix, n_batches: int, batch_size: int, seed: int
    ) -> None:
        self._teacher, self._student, self._source, self._mix = teacher, student, source, mix
        self._window = student.window
        self._n_batches, self._n_windows = n_batches, max(mix.fewer_if_large(batch_size // self._window), 2)
        kinds = MILD_CHANGES if mix.spec.color_images else {"camera": MILD_CHANGES["camera"]}
        self._mixes = {kind: Mix(mix.spec, changes, seed, mix.device) for kind, changes in ({UNCHANGED: None} | kinds).items()}

    def verdicts(self) -> dict[str, Verdict]:
        """The agreement of both agents under each kind, on observations that the source has held out."""
        batches = (self._source.held_out(self._n_windows, self._window) for _ in range(self._n_batches))
        trials = [trial for batch in batches for trial in self._trials(batch, self._mixes, self._teacher.outputs)]
        blind = th.cat([trial.blind for trial in trials]).mean()
        if not blind > 0:  # The teacher's action is always zero.
            return {}
        verdicts = {}
        for kind in self._mixes:
            teacher = th.cat([1 - trial.rival / blind for trial in trials if trial.kind == kind])
            student = th.cat([1 - trial.student / blind for trial in trials if trial.kind == kind])
            verdicts[kind] = compare_scores(teacher.tolist(), student.tolist())
        return verdicts

    @th.no_grad()
    def choose_familiar_change(self) -> None:
        """
        Say up to which change the student's front end leaves a frame as it is.

        That covers the frames of the source, and most of the changes under which the policy does better without the repair.
        """
        site = self._student.front_end
        assert site is not None
        thresholds = {
            key: repair.familiar_change for key, repair in site.repairs.items() if repair.familiar_change is not None
        }
        for threshold in thresholds.values():
            threshold.zero_()
        batches = [self._source.sample(self._n_windows, self._window) for _ in range(self._n_batches)]
        site.take_as_unmoved([self._mix.as_seen(to_tensors(batch.observations, self._student.device)) for batch in batches])
        mixes = self._mixes | {"training": self._mix}

        def unrepaired(observations: Any, context: Context) -> Outputs:
            """Not the teacher's, which may have a front end of its own."""
            with site.bypassed():
                return self._student.outputs(observations, context)

        trials = [trial for batch in batches for trial in self._trials(batch, mixes, unrepaired)]
        gains = th.cat([trial.rival - trial.student for trial in trials]).repeat_interleave(self._window).cpu()
        site.take_as_familiar([trial.observations for trial in trials if trial.kind == UNCHANGED])
        inputs = [site.inputs(trial.observations) for trial in trials]
        for key, threshold in thresholds.items():
            changes = th.cat([site.repairs[key].change(entries[key]) for entries in inputs])
            multiples = (changes / threshold).cpu()
            differences, sharpening = multiples[:, :2].amax(1), multiples[:, 2]
            threshold[:2] *= (limit := _sparing_limit(differences, gains))
            threshold[2] *= _sparing_limit(sharpening[differences <= limit], gains[differences <= limit])
        site.share()

    def choose_unfamiliar_limits(self) -> None:
        """Set the threshold of unfamiliarity of the student's front end, if it trains one, on held-out observations."""
        if (site := self._student.front_end) is not None:
            n_windows = self._mix.fewer_if_large(_KNOWN_AT_ONCE // self._window)
            starts = range(0, self._n_batches * _KNOWN_PER_BATCH, n_windows * self._window)
            batches = (self._source.held_out(n_windows, self._window).observations for _ in starts)
            site.choose_unfamiliar_limits(self._mix.as_seen(to_tensors(raw, self._student.device)) for raw in batches)

    def _trials(self, batch: Batch, mixes: dict[str, Mix], rival: Callable[[Any, Context], Outputs]) -> list[_Trial]:
        """Each has a number for each window, of the student and of the rival that it is compared with."""
        teacher, student = self._teacher, self._student
        raw, masks = to_tensors(batch.observations, student.device), to_tensors(dict(batch.masks), student.device)
        context = Context(window=self._window) if batch.labels is None else batch.labels.context

        def distance(outputs: Outputs) -> th.Tensor:
            return action_distance(wanted, outputs).view(-1, self._window).mean(1)

        with th.no_grad(), eval_mode(teacher.network), eval_mode(student.network):
            wanted = teacher.outputs(self._mix.as_seen(raw), context)
            blind = blind_distance(teacher, wanted, self._window)
            trials = []
            for kind, mix in mixes.items():
                seen = mix.changed(raw, masks, self._n_windows, self._window)
                of_rival, of_student = (distance(outputs(seen, context)) for outputs in (rival, student.outputs))
                trials.append(_Trial(kind, seen, of_rival, of_student, blind))
        return trials


def _sparing_limit(changes: th.Tensor, gains: th.Tensor) -> float:
    """
    The change up to which frames are better left as they are. It is at least 1.

    :param gains: How much nearer the repair brings the action in each frame to the wanted one
    """
    ordered, order = changes.sort()
    lost_gain = gains[order].cumsum(0)
    if not (lost_gain < 0).any():
        return 1.0
    return max(float(ordered[lost_gain <= _SPARED_SHARE * lost_gain.min()][0]), 1.0)


def blind_distance(agent: Agent, wanted: Outputs, window: int) -> th.Tensor:
    """
    For each window, how far the agent's actions are from those in another.

    It may act almost alike in all states. Differences that are of no consequence must not then look large.
    """
    elsewhere = from_columns({name: column.roll(window, 0) for name, column in to_columns(wanted).items()})
    distances = action_distance(wanted, elsewhere).view(-1, window).mean(1)
    if wanted.action is None:
        widest = 2.0  # Between two policies
    else:
        bounds = agent.action_bounds()
        widest = (wanted.action.abs().mean(0) if bounds is None else bounds[1].clamp(max=1)).sum().item()
    return distances + (_LEAST_BLIND_SHARE * widest - distances.mean()).clamp(min=0)
