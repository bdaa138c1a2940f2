"""The few observations that a preview shows, from an env or from recordings."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sb3_visgen.adapters.specs import acting_spec
from sb3_visgen.adapters.statistics import Normalization, find_statistics
from sb3_visgen.distillation.agents import sb3_model
from sb3_visgen.distillation.masks import stack_masks
from sb3_visgen.distillation.raw_pixels import RawPixels
from sb3_visgen.distillation.recorded.opening import open_episodes
from sb3_visgen.distillation.recorded.reading import is_recorded
from sb3_visgen.distillation.sources import env_source
from sb3_visgen.distillation.teacher import current_infos
from sb3_visgen.evaluation.playing import open_matching_env, preserve_training_state
from sb3_visgen.observations.entries import count_rows, take_rows
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Batch
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.recordings import refuse_info_masks

_STEPS_BETWEEN = 15
# So many are decoded for each that is shown, so that its stack is likely to be full.
_DECODED_PER_FRAME = 100

MakeMix = Callable[[ObservationSpec], Mix]


def shown_frames(
    frames: Any, model: Any, make_mix: MakeMix, vec_normalize: Normalization, layout: Mapping[str, Any], n: int, seed: int
) -> tuple[Mix, list[Batch]]:
    """The mix for what the model observes, and at most ``n`` batches, of which each is to show its first row."""
    if not is_recorded(frames):
        # Only what has SB3's `predict` says which wrappers an env needs.
        return _played(frames, model if hasattr(model, "predict") else None, make_mix, vec_normalize, layout, n, seed)
    agent = None if model is None else as_agent(model)
    statistics = find_statistics(agent and sb3_model(agent), vec_normalize)
    episodes, spec = open_episodes(frames, agent, statistics, layout, _DECODED_PER_FRAME * n)
    mix, batch = make_mix(spec), episodes.spread(n)
    refuse_info_masks(mix)
    return mix, [Batch(take_rows(batch, [row])) for row in range(count_rows(batch))]


def _played(
    env: Any, model: Any, make_mix: MakeMix, vec_normalize: Normalization, layout: Mapping[str, Any], n: int, seed: int
) -> tuple[Mix, list[Batch]]:
    with preserve_training_state(model, seed), open_matching_env(env_source(env), model, vec_normalize) as venv:
        spec = acting_spec(model, venv, layout)
        mix, pixels = make_mix(spec), RawPixels(venv, spec)
        actions, batches = copy.deepcopy(venv.action_space), []
        actions.seed(seed)
        venv.seed(seed)
        venv.reset()
        for _ in range(n):
            for _ in range(_STEPS_BETWEEN):
                with pixels.unclipped():
                    obs, _, dones, infos = venv.step(np.array([actions.sample() for _ in range(venv.num_envs)]))
            masks = stack_masks(mix.augmenter.masks_from_info, {}, partial(current_infos, venv, dones, infos), dones)
            batches.append(Batch(take_rows(pixels.raw(obs), [0]), masks))
    return mix, batches
