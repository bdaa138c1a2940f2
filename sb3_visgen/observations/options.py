"""The six options by which users describe an observation."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from sb3_visgen.observations.image import ValueRange


class Layout(TypedDict, total=False):
    """The options that describe an observation. Every part of the package takes the same (see ``docs/observations.md``)."""

    channels_first: bool | Mapping[str, bool] | None
    frame_channels: int | Mapping[str, int] | None
    image_keys: Sequence[str] | None
    value_range: ValueRange | Mapping[str, ValueRange] | None
    depth_keys: Sequence[str] | None
    segmentation_keys: Sequence[str] | None


LAYOUT_OPTIONS = tuple(Layout.__annotations__)


def layout_options(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """From some arguments, such as an extractor's or ``locals()``, those of :class:`Layout` that are set."""
    return {key: value for key, value in (arguments or {}).items() if key in LAYOUT_OPTIONS and value is not None}


def check_layout(layout: Mapping[str, Any]) -> dict[str, Any]:
    """For a function that takes ``**layout``: those that are set, or the error that Python gives for another keyword."""
    if unknown := [key for key in layout if key not in LAYOUT_OPTIONS]:
        raise TypeError(f"Got an unexpected keyword argument {unknown[0]!r}.")
    return layout_options(layout)
