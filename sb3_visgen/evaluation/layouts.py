"""Carry the description of an observation between an env and a model, across SB3's transposition of images."""

from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.preprocessing import is_image_space

from sb3_visgen.adapters.specs import model_layout, stated_layout
from sb3_visgen.observations.entries import space_entries
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.options import check_layout
from sb3_visgen.observations.spec import ObservationSpec


def _byte_images(model: Any) -> dict[str, Any]:
    """The shapes of the entries that SB3 takes for images, and may have transposed."""
    entries = space_entries(model.observation_space) if hasattr(model, "observation_space") else {}
    return {key: entry.shape for key, entry in entries.items() if is_image_space(entry)}


def env_layout(model: Any, layout: Mapping[str, Any]) -> dict[str, Any]:
    """The options that describe the env: those given, and what else the model knows that holds before a transposition."""
    known = stated_layout(model)
    if _byte_images(model):
        known.pop("channels_first", None)
    return known | check_layout(layout)


def model_images(model: Any, layout: Mapping[str, Any] | None = None) -> dict[str, ImageSpec]:
    """The images of a model's own observations. Where the shortest axis is a tie, SB3's networks take the first."""
    layout = model_layout(model, layout)
    if "channels_first" not in layout:
        layout["channels_first"] = {key: True for key, shape in _byte_images(model).items() if shape[0] == min(shape)}
    return ObservationSpec.infer(model.observation_space, **layout).images
