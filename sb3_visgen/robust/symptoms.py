"""What footage shows of an agent's trouble in a place. Each measure is set against the same one on seen observations."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle
from typing import Any, NamedTuple

import torch as th
import torch.nn.functional as F

from sb3_visgen.observations.entries import count_rows, take_rows, to_tensors
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import eval_mode
from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.agreement import blind_distance
from sb3_visgen.robust.camera_offset import USUAL_ERROR, CameraOffset
from sb3_visgen.robust.loss import action_distance
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.outputs import Context, Outputs
from sb3_visgen.robust.place_colors import share_of_objects
from sb3_visgen.robust.rehearsal import in_look_of, thumbnail_rows

# The observations of footage that are enough
N_JUDGED = 192
_ROWS_AT_ONCE, _THUMBNAIL_SIDE, _TINY = 64, 16, 1e-6
# Some policies fail under a move as small as the error of its estimate, so only one that is surely there counts.
_LEAST_MOVE = 2 * USUAL_ERROR


class Symptoms(NamedTuple):
    """
    Distances are between the policy's actions, where 1 is as far as its action in another state.

    :param gap: The distance that the repair makes. It is the original's error, if the repair is right.
    :param doubt: The distance that a second repair makes. A frame that was repaired well looks seen, and stays as it is.
    :param error: The distance that the repair leaves in seen frames, once they have been given the look of the footage
    :param numbness: How much less the actions on repaired frames vary, from 0 to 1
    :param likeness: 1 if the repaired frames vary as much as seen ones and in the same ways, and 0 if they show nothing
    :param objects: How much of the colours of the things that move in training the repaired frames have, from 0 to 1
    :param is_continuous: Whether the actions are
    :param move: The distance that the camera's offset makes in seen frames, or 0 if none was found
    :param move_left: What the front end leaves of that
    """

    gap: float
    doubt: float
    error: float
    numbness: float
    likeness: float
    objects: float
    is_continuous: bool
    move: float = 0.0
    move_left: float = 0.0


class _Reading(NamedTuple):
    """Mean distances on some observations, and for each camera their newest frames after the repair."""

    gap: float
    doubt: float
    error: float
    spread: float
    frames: dict[str, th.Tensor]
    is_continuous: bool


def _batches(agent: Agent, mix: Mix, raw: Any) -> Iterator[Any]:
    """Shuffled, so that the state beside each is another one, and not the next."""
    window = agent.window
    runs = th.randperm(count_rows(raw) // window, generator=th.Generator().manual_seed(0))
    for part in runs.tensor_split(max(len(runs) // max(mix.fewer_if_large(_ROWS_AT_ONCE // window), 2), 1)):
        rows = (part[:, None] * window + th.arange(window)).flatten().tolist()
        yield mix.as_seen(to_tensors(take_rows(raw, rows), agent.device))


class _Viewer:
    """Lets an agent's policy act on frames of our choice. Colours are by key, as its front end's networks take them."""

    def __init__(self, agent: Agent) -> None:
        site = agent.find_front_end()
        assert site is not None
        self.agent, self._site, self.repairs = agent, site, site.repairs

    def colors(self, observations: Any) -> dict[str, th.Tensor]:
        inputs = self._site.inputs(observations)
        return {key: repair.colors(inputs[key]) for key, repair in self.repairs.items()}

    def repaired(self, colors: dict[str, th.Tensor]) -> dict[str, th.Tensor]:
        return {key: repair.repaired(colors[key]) for key, repair in self.repairs.items()}

    def act(self, observations: Any, colors: dict[str, th.Tensor]) -> Outputs:
        inputs = self._site.inputs(observations)
        with self._site.showing({key: repair.with_colors(inputs[key], colors[key]) for key, repair in self.repairs.items()}):
            return self.agent.outputs(observations, Context(window=self.agent.window))


def _rehearsed_error(
    viewer: _Viewer, observations: Any, filmed: dict[str, th.Tensor], repaired: dict[str, th.Tensor]
) -> th.Tensor:
    """:param observations: Seen ones, which get the look of the ``filmed`` colours"""
    seen = viewer.colors(observations)
    changed = {key: in_look_of(filmed[key], repaired[key], seen[key], repair) for key, repair in viewer.repairs.items()}
    return action_distance(viewer.act(observations, seen), viewer.act(observations, viewer.repaired(changed)))


def _read(viewer: _Viewer, batches: Iterable[Any], seen_batches: Iterable[Any]) -> _Reading:
    distances, frames = [], []
    for observations, seen in zip(batches, cycle(seen_batches)):
        given = viewer.colors(observations)
        repaired = viewer.repaired(given)
        plain, once, twice = (viewer.act(observations, x) for x in (given, repaired, viewer.repaired(repaired)))
        spread = blind_distance(viewer.agent, once, viewer.agent.window)
        errors = _rehearsed_error(viewer, seen, given, repaired)
        pairs = action_distance(plain, once), action_distance(once, twice), errors, spread
        distances.append(th.stack([pair.mean() for pair in pairs]))
        frames.append({key: colors[:, -1].cpu() for key, colors in repaired.items()})
    gap, doubt, error, spread = th.stack(distances).mean(0).tolist()
    newest = {key: th.cat([part[key] for part in frames]) for key in frames[0]}
    return _Reading(gap, doubt, error, spread, newest, once.action is not None)


def _errors_of_move(viewer: _Viewer, observations: Any, moves: Mapping[str, CameraOffset]) -> th.Tensor:
    """The mean distances that those moves make in seen observations, without and with the front end."""
    seen = viewer.colors(observations)
    moved = seen | {key: move.applied_to(seen[key]) for key, move in moves.items()}
    pairs = [(seen, moved), (viewer.repaired(seen), viewer.repaired(moved))]
    return th.stack([action_distance(*(viewer.act(observations, x) for x in pair)).mean() for pair in pairs])


def _likeness(seen: th.Tensor, filmed: th.Tensor) -> float:
    """How much the frames vary, times how well each one's difference from the usual picture matches a seen frame's."""
    seen, filmed = (thumbnail_rows(frames, _THUMBNAIL_SIDE) for frames in (seen, filmed))
    known, new = (F.normalize(frames - seen.mean(0)) for frames in (seen, filmed))
    usual, match = (known @ known.T).fill_diagonal_(-1).amax(1).mean(), (new @ known.T).amax(1).mean()
    variation = filmed.std(0, correction=0).mean() / seen.std(0, correction=0).mean().clamp(min=_TINY)
    return float((match / usual.clamp(min=_TINY)).clamp(0, 1) * variation.clamp(max=1))


@th.no_grad()
def find_symptoms(
    agent: Agent, spec: ObservationSpec, seen: Any, footage: Any, offsets: Mapping[str, CameraOffset | None]
) -> Symptoms:
    """
    :param agent: It must have a front end
    :param seen: Observations as a source gives them, in runs of the agent's window
    :param footage: The same of the place
    :param offsets: Those of its cameras. The other symptoms do not show a move that the front end has missed.
    """
    mix, viewer = Mix(spec, None, 0, agent.device), _Viewer(agent)
    batches = list(_batches(agent, mix, seen))
    moves = {key: offset for key, offset in offsets.items() if key in viewer.repairs and offset and offset.size > _LEAST_MOVE}
    with eval_mode(agent.network):
        known = _read(viewer, batches, reversed(batches))
        filmed = _read(viewer, _batches(agent, mix, footage), batches)
        errors = th.stack([_errors_of_move(viewer, batch, moves) for batch in batches]).mean(0) if moves else th.zeros(2)
    unit, pairs = max(known.spread, _TINY), [(frames, filmed.frames[key]) for key, frames in known.frames.items()]
    return Symptoms(
        gap=max(filmed.gap - known.gap, 0) / unit,
        doubt=max(filmed.doubt - known.doubt, 0) / unit,
        error=max(filmed.error - known.error, 0) / unit,
        numbness=max(known.spread - filmed.spread, 0) / unit,
        likeness=min(_likeness(*pair) for pair in pairs),
        objects=min(share_of_objects(*pair) for pair in pairs),
        is_continuous=known.is_continuous,
        move=float(errors[0]) / unit,
        move_left=float(errors[1]) / unit,
    )
