"""The mix that fits a front end to the place in some footage."""

import hashlib
from typing import Any

from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.place import with_place
from sb3_visgen.distillation.recorded.place import open_place
from sb3_visgen.distillation.recorded.resizing import unit_frames
from sb3_visgen.observations.entries import to_entries
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.place_view import view_of
from sb3_visgen.robust.seen_sample import gather_seen

# In fewer frames, what moves cannot be told from what stands still.
_MIN_FRAMES = 20
# An env is played for so many observations, to compare the footage with.
_N_STATES = 512


def place_mix(
    footage: Any, usual: AugmentationSpec, agent: Agent, source: FrameSource, mix: Mix, aligns: bool, seed: int
) -> tuple[AugmentationSpec, str]:
    """
    The spec, and a digest of the footage.

    :param usual: The changes that some samples keep getting
    :param mix: Any mix for what the agent observes
    """
    seen = gather_seen(source, agent, mix, _N_STATES, seed) if agent.seen is None else agent.seen
    place, views, digest = open_place(footage, mix.spec, seen), {}, hashlib.sha256()
    for key, frames in place.frames.items():
        if len(frames) < _MIN_FRAMES:
            raise ValueError(f"The footage is too short: at least {_MIN_FRAMES} frames are needed, and it has {len(frames)}.")
        views[key] = view_of(unit_frames(to_entries(seen)[key], mix.spec.images[key]), frames)
        digest.update(key.encode() + (255 * frames).round().byte().numpy().tobytes())
    return with_place(usual, views, aligns, mix.spec.color_images.keys() - views.keys()), digest.hexdigest()[:16]
