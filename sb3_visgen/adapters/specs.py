"""Work out what a model observes, from its own record, its env's wrappers and the user's options."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_visgen.adapters.frame_stacks import with_frame_channels
from sb3_visgen.observations.entries import space_entries
from sb3_visgen.observations.options import check_layout, layout_options
from sb3_visgen.observations.spec import by_key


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
