"""Work out what a model or an env observes, from its space, the env's wrappers and the user's options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, VecTransposeImage, unwrap_vec_normalize
from typing_extensions import Unpack

from sb3_visgen.adapters.frame_stacks import kept_frame_channels, split_off_preparation, stacked_frame_channels
from sb3_visgen.adapters.statistics import kept_statistics, standardizations
from sb3_visgen.observations.entries import space_entries, with_entries
from sb3_visgen.observations.image import is_byte_image
from sb3_visgen.observations.options import Layout, check_layout, layout_options
from sb3_visgen.observations.spec import ObservationSpec, by_key


def describe_observation(source: Any, **layout: Unpack[Layout]) -> ObservationSpec:
    """
    Tell how this package reads the observations of a model or an env.

    :param source: An algorithm, a policy, a Gymnasium env or a ``VecEnv``
    :param layout: Options that describe the observation (see ``docs/observations.md``). By default, the model's.
    :return: What each entry holds, in the units before any ``VecNormalize``. It prints as a table.
    """
    if isinstance(source, VecEnv):
        return acting_spec(None, source, layout)
    if isinstance(source, gym.Env):
        return env_spec(source, layout)
    if not hasattr(source, "observation_space"):
        raise ValueError(f"Expected a model, a policy, a Gymnasium env or a VecEnv, got {source!r}.")
    return before_standardization(model_spec(source, layout), _known_statistics(source))


def model_spec(model: Any, layout: Mapping[str, Any] | None = None, env: Any = None) -> ObservationSpec:
    """
    What a model's ``predict`` takes. ``layout`` overrides its ``observation_layout``, and that its extractor's options.

    :param model: An algorithm or a policy, or None for any model of ``env``
    :param env: The env in which it acts, if that is not its training env
    """
    space = (env if model is None else model).observation_space
    described = _described_layout(model, layout)
    layout = _extractor_layout(model) | described
    channels_first = by_key(space, layout.get("channels_first"), list(space_entries(space)))
    if model is not None:
        # Where the shortest axis is a tie, SB3's networks take the first.
        ties = [key for key, shape in _byte_shapes(space).items() if shape[0] == min(shape)]
        channels_first = dict.fromkeys(ties, True) | channels_first
        if "channels_first" in described:  # That may be about the images as the env gives them.
            channels_first |= dict.fromkeys(transposed_keys(space), True)
    env = getattr(model, "env", None) if env is None else env
    frames = kept_frame_channels(model) | stacked_frame_channels(env)
    return _infer(space, layout | {"channels_first": channels_first}, frames)


def env_spec(env: Any, layout: Mapping[str, Any] | None = None, mask: Any = None) -> ObservationSpec:
    """
    What an env's cameras give. In a ``VecEnv``, that is beneath the wrappers which prepare it for a policy.

    :param layout: Options that describe the observations of ``env`` as a whole
    :param mask: If this is a key, that entry is a segmentation.
    """
    layout = check_layout(layout or {})
    source, preparation = split_off_preparation(env)
    if any(isinstance(wrapper, VecTransposeImage) and not wrapper.skip for wrapper in preparation):
        layout.pop("channels_first", None)
    return _infer(source.observation_space, layout, stacked_frame_channels(env), mask)


def acting_spec(model: Any, venv: VecEnv, layout: Mapping[str, Any] | None = None) -> ObservationSpec:
    """The :func:`model_spec` in an env that matches the model, in the units before that env's ``VecNormalize``."""
    return before_standardization(model_spec(model, layout, venv), unwrap_vec_normalize(venv))


def inherited_layout(model: Any, layout: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options for an env that a model is going to play: those given, over those that the model carries."""
    carried = _extractor_layout(model) | _described_layout(model)
    if "channels_first" in carried and _may_be_transposed(model):
        del carried["channels_first"]
    return carried | check_layout(layout)


def transposed_keys(space: spaces.Space) -> list[str]:
    """The images of a model's space whose channels SB3 has put first, wherever the env has them."""
    return [key for key, shape in _byte_shapes(space).items() if shape[0] < min(shape[1:])]


def _infer(space: spaces.Space, layout: dict[str, Any], frames: dict[str, int], mask: Any = None) -> ObservationSpec:
    """``frames`` are the channels of a frame as wrappers tell them. They count wherever the user has left that open."""
    stated = layout.get("frame_channels", {})
    if isinstance(stated, Mapping):
        layout = layout | {"frame_channels": {**frames, **stated}}
    return ObservationSpec.infer(space, **layout, mask=mask)


def before_standardization(spec: ObservationSpec, normalize: VecNormalize | None) -> ObservationSpec:
    """A model's spec in the units that ``normalize`` takes."""
    standardized = standardizations(normalize, spec.space)
    raw_images = {key: standardized[key].raw_space(image.space) for key, image in spec.images.items() if key in standardized}
    return replace(spec.for_space(with_entries(spec.space, raw_images)), standardized=standardized)


def _extractor_layout(model: Any) -> dict[str, Any]:
    policy = getattr(model, "policy", model)
    return layout_options(getattr(policy, "features_extractor_kwargs", None))


def _described_layout(model: Any, layout: Mapping[str, Any] | None = None) -> dict[str, Any]:
    return check_layout(getattr(model, "observation_layout", {})) | check_layout(layout or {})


def _byte_shapes(space: spaces.Space) -> dict[str, Any]:
    return {key: entry.shape for key, entry in space_entries(space).items() if is_byte_image(entry)}


def _known_statistics(model: Any) -> VecNormalize | None:
    env: Any = getattr(model, "env", None)
    return unwrap_vec_normalize(env) or kept_statistics(model)


def _may_be_transposed(model: Any) -> bool:
    """SB3 transposes images of bytes, which ``VecNormalize`` may then turn into floats."""
    if not hasattr(model, "observation_space"):
        return False
    if _byte_shapes(model.observation_space):
        return True
    if (statistics := _known_statistics(model)) is None:
        return False
    entries = space_entries(statistics.observation_space)
    standardized = standardizations(statistics, statistics.observation_space)
    return any(is_byte_image(standardized[key].raw_space(entries[key])) for key in standardized)
