"""The mix that fits a front end to the place in some footage, unless the agent would lose by it."""

import hashlib
import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch as th

from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.place import PlaceBackground, View, with_place
from sb3_visgen.distillation.recorded.place import open_place
from sb3_visgen.distillation.recorded.resizing import unit_frames
from sb3_visgen.observations.entries import count_rows, take_rows, to_entries, to_tensors
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import eval_mode
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.agreement import blind_distance
from sb3_visgen.robust.loss import action_distance
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.outputs import Context
from sb3_visgen.robust.place_view import finds_move, unmoved_view, view_of
from sb3_visgen.robust.seen_sample import gather_seen
from sb3_visgen.robust.symptoms import N_JUDGED

# In fewer frames, what moves cannot be told from what stands still.
_MIN_FRAMES = 20
# An env is played for so many observations, to compare the footage with.
_N_STATES = 512
# The most that its backgrounds may bear on an agent's actions, where 1 is as much as all else in a state
_TOLERATED_ERROR = 0.46
_N_SWAPS = 8


class Fitting(NamedTuple):
    """
    :param changes: The augmentations that show training frames in the place
    :param digest: Of the footage
    :param realigns: Whether an alignment that has been trained already is to go on learning
    """

    changes: AugmentationSpec
    digest: str
    realigns: bool


@th.no_grad()
def _error_from_backgrounds(agent: Agent, spec: ObservationSpec, seen: Any, frames: dict[str, th.Tensor], seed: int) -> float:
    """How far the policy's actions move, in units of their spread, if seen observations swap their backgrounds."""
    views = {key: unmoved_view(own, own) for key, own in frames.items()}
    mix, window, site = Mix(spec, PlaceBackground(views, False), seed, agent.device), agent.window, agent.find_front_end()
    n_windows = min(count_rows(seen) // window, max(mix.fewer_if_large(N_JUDGED // window), 2))
    raw, context = to_tensors(take_rows(seen, slice(n_windows * window)), agent.device), Context(window=window)
    mix.learn_scenery(raw)
    with eval_mode(agent.network), nullcontext() if site is None else site.bypassed():
        wanted, errors = agent.outputs(mix.as_seen(raw), context), []
        for _ in range(_N_SWAPS):
            errors.append(action_distance(wanted, agent.outputs(mix.changed(raw, {}, n_windows, window), context)))
    return float(th.cat(errors).mean() / blind_distance(agent, wanted, window).mean())


def _realigns(agent: Agent, frames: dict[str, th.Tensor], views: dict[str, View]) -> bool:
    """
    If a pose is unknown, an alignment would learn that the camera has not moved. And if it finds the move by itself, it
    would only learn the error of our estimate, which goes by the room's edges and not by the task's objects.
    """

    def is_found(key: str) -> bool:
        site = agent.find_front_end()
        if site is None or key not in site.repairs or (alignment := site.repairs[key].alignment) is None:
            return False
        return finds_move(alignment, site.cropped(key, frames[key]), views[key])

    return all(view.knows_pose for view in views.values()) and not all(map(is_found, views))


def place_mix(
    footage: Any,
    usual: AugmentationSpec,
    agent: Agent,
    source: FrameSource,
    mix: Mix,
    aligns: bool,
    seed: int,
    max_seconds: float = math.inf,
) -> Fitting:
    """
    :param usual: The changes that some samples keep getting
    :param mix: Any mix for what the agent observes
    :param max_seconds: For playing an env, if the agent carries no seen observations
    """
    seen = gather_seen(source, agent, mix, _N_STATES, seed, max_seconds) if agent.seen is None else agent.seen
    place, views, digest = open_place(footage, mix.spec, seen), {}, hashlib.sha256()
    known = {key: unit_frames(to_entries(seen)[key], mix.spec.images[key]) for key in place.frames}
    for key, frames in place.frames.items():
        if len(frames) < _MIN_FRAMES:
            raise ValueError(f"The footage is too short: at least {_MIN_FRAMES} frames are needed, and it has {len(frames)}.")
        views[key] = view_of(known[key], frames)
        digest.update(key.encode() + (255 * frames).round().byte().numpy().tobytes())
    if _error_from_backgrounds(agent, mix.spec, seen, known, seed) > _TOLERATED_ERROR:
        raise ValueError(
            "This agent acts on its background, as one in a maze does on the walls. Fitting would teach its front end to "
            "ignore that of the place, so leave `footage` out."
        )
    changes = with_place(usual, views, aligns, mix.spec.color_images.keys() - views.keys())
    return Fitting(changes, digest.hexdigest()[:16], _realigns(agent, place.frames, views))
