"""Work out what a model observes, from its own record, its env's wrappers and the user's options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_visgen.adapters.frame_stacks import with_frame_channels
from sb3_visgen.observations.entries import ONLY_KEY, space_entries, to_entries
from sb3_visgen.observations.normalization import Standardization
from sb3_visgen.observations.options import check_layout, layout_options
from sb3_visgen.observations.spec import ObservationSpec, by_key


def transposed_keys(space: spaces.Space) -> list[str]:
    """The images of a model's space whose channels SB3 has put first, wherever the env has them."""
    shapes: dict[str, Any] = {key: entry.shape for key, entry in space_entries(space).items() if is_image_space(entry)}
    return [key for key, shape in shapes.items() if shape[0] < min(shape[1:])]


def stated_layout(model: Any, layout: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """
    The user's options for a model's own space: its extractor's, then its ``observation_layout``, then ``layout``.

    The last two may describe the images as the env gives them, before SB3 transposes them.
    """
    told = check_layout(getattr(model, "observation_layout", {})) | check_layout(layout or {})
    if told.get("channels_first", True) is not True and (space := getattr(model, "observation_space", None)) is not None:
        firsts = by_key(space, told["channels_first"], list(space_entries(space)))
        if transposed := transposed_keys(space):
            told["channels_first"] = firsts | dict.fromkeys(transposed, True)
    return layout_options(getattr(getattr(model, "policy", model), "features_extractor_kwargs", None)) | told


def model_layout(model: Any, layout: Mapping[str, Any] | None = None, env: Any = None) -> dict[str, Any]:
    """
    All that is known of a model's own space: the :func:`stated_layout`, and what the wrappers of its env tell.

    :param env: The env in which it acts, if that is not its training env
    """
    return with_frame_channels(stated_layout(model, layout), getattr(model, "env", None) if env is None else env)


def standardizations(normalize: VecNormalize | None, space: spaces.Space) -> dict[str, Standardization]:
    """What ``normalize`` does to each entry of a model's space. A frame stack outside it repeats the statistics."""
    if normalize is None or not normalize.norm_obs:
        return {}
    found = {}
    for key, moments in to_entries(normalize.obs_rms).items():
        repeats = np.array(space_entries(space)[key].shape) // moments.mean.shape
        mean, std = moments.mean, np.sqrt(moments.var + normalize.epsilon)
        found[key] = Standardization(np.tile(mean, repeats), np.tile(std, repeats), float(normalize.clip_obs))
    return found


def acting_spec(model: Any, venv: VecEnv, layout: Mapping[str, Any] | None = None) -> ObservationSpec:
    """
    What a model observes in an env that matches it, in the units before the env's ``VecNormalize``.

    :param model: Or None, for the env's own observations
    """
    return raw_spec(model, unwrap_vec_normalize(venv), layout, venv)


def raw_spec(
    model: Any, statistics: VecNormalize | None, layout: Mapping[str, Any] | None, venv: Any = None
) -> ObservationSpec:
    """What a model observes, in the units before those statistics."""
    space, options = (model or venv).observation_space, model_layout(model, layout, venv)
    standardized = standardizations(statistics, space)
    entries: dict[str, Any] = space_entries(space)
    for key in ObservationSpec.infer(space, **options).images.keys() & standardized.keys():
        if (entries[key].low == -standardized[key].clip).all():  # VecNormalize declares that range for bytes.
            entries[key] = spaces.Box(0, 255, entries[key].shape, np.uint8)
    raw_space = spaces.Dict(list(entries.items())) if isinstance(space, spaces.Dict) else entries[ONLY_KEY]
    return replace(ObservationSpec.infer(raw_space, **options), standardized=standardized)
