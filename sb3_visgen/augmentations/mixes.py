"""The augmentations that teach an agent to withstand each kind of change."""

from collections.abc import Callable, Sequence
from typing import Any

from sb3_visgen.augmentations.spec import AugmentationSpec
from sb3_visgen.checks import check_choice

CHANGES = ("color", "lighting", "background", "camera", "noise")
DEFAULT_CHANGES = ("color", "lighting", "background")

_TURNED = [
    {"camera": {"rotation": 95, "shift": 0.03, "zoom": 0.03, "perspective": 0}},
    {"camera": {"rotation": 5, "shift": 0.2}},
]
_TURNED += [{"camera": {"rotation": 95, "shift": 0.2, "zoom": 0.05}}]
_FLAWS = ["blur", "noise", "jpeg"]


def _as_changes(changes: str | Sequence[str]) -> list[str]:
    changes = [changes] if isinstance(changes, str) else list(changes)
    for change in changes:
        check_choice("change in `against`", change, CHANGES)
    return changes


def mix_against(changes: str | Sequence[str]) -> list[Any]:
    """The spec for some of ``CHANGES``, several to a sample. Surfaces are found before any colour changes."""
    changes = _as_changes(changes)
    steps: dict[str, Any] = {
        "camera": {"one_of": {"augmentations": _TURNED, "p": 0.7}},
        "background": {"background": {"p": 0.7}},
        "color": {"recolor": {"p": 0.75}},
        "lighting": {"lighting": {"p": 0.3}},
        "noise": {"one_of": {"augmentations": _FLAWS, "p": 0.4}},
    }
    if "camera" in changes and "background" in changes:
        # Only the background tells how far the camera has turned, so it goes only with a small bump.
        steps["camera"] = {"one_of": [{"one_of": _TURNED}, [{"camera": {"p": 0.2}}, {"background": {"p": 0.85}}]]}
        del steps["background"]
    return [step for change, step in steps.items() if change in changes]


def light_mix_against(changes: str | Sequence[str]) -> list[Any]:
    """The spec that gives most samples only one of the changes. It costs less, and teaches more in few gradient steps."""
    changes = _as_changes(changes)
    if not changes:
        raise ValueError(f"`against` needs at least one of {', '.join(CHANGES)}.")
    choices = [
        ({"color"}, "recolor", 5),
        ({"color"}, "mixed_convolution", 1),
        ({"background"}, "background", 2),
        ({"background", "color"}, ["background", "recolor"], 1),
        ({"lighting"}, "lighting", 1),
        ({"camera"}, {"one_of": _TURNED}, 5),
        ({"noise"}, {"one_of": _FLAWS}, 2),
    ]
    steps, weights = zip(*((step, weight) for needed, step, weight in choices if needed <= set(changes)), strict=True)
    return [{"one_of": {"augmentations": steps, "weights": weights}}]


def choose_mix(
    against: str | Sequence[str] | None,
    augmentation: AugmentationSpec,
    mix: Callable[[str | Sequence[str]], list[Any]] = mix_against,
) -> AugmentationSpec:
    """From the two arguments of those names."""
    if isinstance(augmentation, str) and augmentation == "auto":
        return mix(DEFAULT_CHANGES if against is None else against)
    if against is not None:
        raise ValueError("Pass either `against` or `augmentation`, not both.")
    return augmentation
