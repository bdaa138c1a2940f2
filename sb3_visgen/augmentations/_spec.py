"""Build augmentations from names and options."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_visgen._checks import check_choice
from sb3_visgen.augmentations._base import Augmentation
from sb3_visgen.augmentations._color import ColorJitter, Convolution, Cutout, Greyout, Inversion, Recolor
from sb3_visgen.augmentations._geometric import Crop, Shift
from sb3_visgen.augmentations._overlay import Overlay, ShiftedOverlay

AugmentationSpec = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None

AUGMENTATIONS: dict[str, type[Augmentation]] = {
    "shift": Shift,
    "crop": Crop,
    "convolution": Convolution,
    "recolor": Recolor,
    "overlay": Overlay,
    "shifted_overlay": ShiftedOverlay,
    "cutout": Cutout,
    "greyout": Greyout,
    "inversion": Inversion,
    "color_jitter": ColorJitter,
}


def parse_spec(spec: AugmentationSpec) -> list[tuple[str, dict[str, Any]]]:
    """The (name, options) of each augmentation, in order."""
    items = [] if spec is None else spec if isinstance(spec, list | tuple) else [spec]
    steps: list[Any] = [step for item in items for step in (item.items() if isinstance(item, Mapping) else [(item, None)])]
    for name, options in steps:
        check_choice("augmentation", name, AUGMENTATIONS)
        if not isinstance(options, Mapping | None):
            raise ValueError(f"The options of {name!r} must be a dict, got {options!r}.")
    return [(name, dict(options or {})) for name, options in steps]


def build(name: str, options: dict[str, Any], frame_channels: int, rng: np.random.Generator) -> Augmentation:
    try:
        return AUGMENTATIONS[name](**{"frame_channels": frame_channels, "rng": rng, **options})
    except TypeError as error:
        raise ValueError(f"Bad option for the augmentation {name!r}: {error}") from error
