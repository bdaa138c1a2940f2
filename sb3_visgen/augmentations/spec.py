"""Build augmentations from whatever describes them, and combine them."""

import copy
import pkgutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_visgen.augmentations.background import Background
from sb3_visgen.augmentations.base import Augmentation, Unavailable, change_rows
from sb3_visgen.augmentations.clutter import Clutter
from sb3_visgen.augmentations.color import (
    ColorJitter,
    Convolution,
    Cutout,
    Greyout,
    Inversion,
    Lighting,
    MixedConvolution,
    Recolor,
)
from sb3_visgen.augmentations.geometric import Camera, Crop, Shift
from sb3_visgen.augmentations.overlay import Overlay, ShiftedOverlay
from sb3_visgen.augmentations.sensor import JPEG, Blur, Noise
from sb3_visgen.augmentations.transform import Transform
from sb3_visgen.checks import as_number, check_choice

AugmentationSpec = str | Callable[..., Any] | Mapping[Any, Any] | Sequence[Any] | None


class Compose(Augmentation):
    """
    Apply several augmentations in turn.

    :param augmentations: Anything that an ``augmentation`` argument takes
    :param p: Probability that a sample goes through them
    :param frame_channels: See :class:`Augmentation`. It replaces the default of the parts.
    :param rng: See :class:`Augmentation`
    """

    def __init__(
        self, augmentations: AugmentationSpec, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(p, frame_channels, rng)
        parts = build(augmentations, frame_channels, self.rng)
        self.parts: Any = nn.ModuleList(parts)
        self.geometric = all(part.geometric for part in parts)
        self.n_draws = sum(1 + part.n_draws for part in parts)

    def evaluate(self, images: th.Tensor) -> th.Tensor:
        for part in self.parts:
            images = part.evaluate(images)
        return images

    def _change(self, images: th.Tensor, draws: th.Tensor) -> th.Tensor:
        for part in self.parts:
            images, draws = part(images, draws[:, : 1 + part.n_draws]), draws[:, 1 + part.n_draws :]
        return images


class OneOf(Compose):
    """
    Apply one of several augmentations to each sample. It takes the arguments of :class:`Compose`, and:

    :param weights: How often each is chosen, relative to the others. By default, equally.
    """

    def __init__(
        self,
        augmentations: AugmentationSpec,
        weights: Sequence[float] | None = None,
        p: float = 1.0,
        frame_channels: int = 3,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(augmentations, p, frame_channels, rng)
        shares = np.array([as_number("weights", weight) for weight in ([1] * len(self.parts) if weights is None else weights)])
        if len(shares) != len(self.parts) or not shares.any():
            raise ValueError(f"`one_of` needs some augmentations and a weight for each, got {len(self.parts)} and {weights}.")
        self._edges = [0.0, *(shares.cumsum() / shares.sum()).tolist()]
        self.n_draws = 2 + max(part.n_draws for part in self.parts)

    def evaluate(self, images: th.Tensor) -> th.Tensor:
        return images

    def _change(self, images: th.Tensor, draws: th.Tensor) -> th.Tensor:
        changed = images
        for part, low, high in zip(self.parts, self._edges, self._edges[1:], strict=False):
            chosen = (draws[:, 0] >= low) & (draws[:, 0] < high)
            changed = change_rows(chosen, part, images, draws[:, 1 : 2 + part.n_draws], changed)
        return changed


AUGMENTATIONS: dict[str, type[Augmentation]] = {
    "shift": Shift,
    "crop": Crop,
    "convolution": Convolution,
    "mixed_convolution": MixedConvolution,
    "recolor": Recolor,
    "overlay": Overlay,
    "shifted_overlay": ShiftedOverlay,
    "cutout": Cutout,
    "clutter": Clutter,
    "greyout": Greyout,
    "inversion": Inversion,
    "color_jitter": ColorJitter,
    "lighting": Lighting,
    "background": Background,
    "camera": Camera,
    "blur": Blur,
    "noise": Noise,
    "jpeg": JPEG,
    "compose": Compose,
    "one_of": OneOf,
}


def parse_spec(spec: AugmentationSpec) -> list[tuple[Any, Any]]:
    """What each step names, with its options."""
    items = [] if spec is None else spec if isinstance(spec, list | tuple) else [spec]
    return [step for item in items for step in (item.items() if isinstance(item, Mapping) else [(item, None)])]


def _create(source: Any, options: Any) -> Augmentation:
    if isinstance(source, list | tuple):
        source, options = Compose, source
    if isinstance(source, str) and "." in source:
        try:
            source = pkgutil.resolve_name(source)
        except (ImportError, AttributeError) as error:
            warnings.warn(f"Cannot import {source}, so the agent acts without it and cannot train.", stacklevel=1)
            return Unavailable(source, error)
    if not callable(source):
        check_choice("augmentation", source, AUGMENTATIONS)
        source = AUGMENTATIONS[source]
    if source in (Compose, OneOf) and isinstance(options, list | tuple):
        options = {"augmentations": options}
    if not isinstance(options, Mapping | None):
        raise ValueError(f"The options of {source!r} must be a dict, got {options!r}.")
    try:
        made = source(**options or {}) if isinstance(source, type) else partial(source, **options) if options else source
    except TypeError as error:
        raise ValueError(f"Bad option for the augmentation {source!r}: {error}") from error
    return copy.deepcopy(made if isinstance(made, Augmentation) else Transform(made))


def parts_of(steps: Sequence[nn.Module]) -> list[Augmentation]:
    return [module for step in steps for module in step.modules() if isinstance(module, Augmentation)]


def build(spec: AugmentationSpec, frame_channels: int, rng: np.random.Generator) -> list[Augmentation]:
    """The steps of a spec. Instances are copied, as each camera and each network needs its own."""
    with th.random.fork_rng([]):  # Constructors seed themselves from torch, which would shift the model's initial weights.
        steps = [_create(*step).train() for step in parse_spec(spec)]
    for part in parts_of(steps):
        part.requires_grad_(False)
        part.rng, part.frame_channels = rng, frame_channels if part.frame_channels == 3 else part.frame_channels
    return steps


class _Skipped(Augmentation):
    """Holds the place of a colour change, so that the parts around it keep their draws."""

    geometric = True

    def __init__(self, change: Augmentation) -> None:
        super().__init__(rng=change.rng)
        self.n_draws = change.n_draws

    def forward(self, images: th.Tensor, draws: th.Tensor | None = None) -> th.Tensor:
        return images


def keep_geometry(steps: Sequence[Augmentation], keep_values: bool = False) -> list[Augmentation]:
    """Copies of the steps that move pixels as they do for the same draws, and change no colour."""
    kept = []
    for step in steps:
        if isinstance(step, Compose):
            parts = nn.ModuleList(keep_geometry(step.parts, keep_values))
            step = copy.deepcopy(step, {id(step.parts): parts, id(step.rng): step.rng})
        else:
            step = copy.deepcopy(step, {id(step.rng): step.rng}) if step.geometric else _Skipped(step)
        step.geometric, step.keeps_values = True, keep_values
        kept.append(step)
    return kept


def changes_acting(steps: Sequence[Augmentation]) -> bool:
    """Whether any of them may be other than the identity in eval mode."""
    return any(
        type(part).evaluate not in (Augmentation.evaluate, Compose.evaluate, OneOf.evaluate) for part in parts_of(steps)
    )


def needs_import(spec: Any) -> bool:
    """Whether unpickling the spec fails where the user's code is absent."""
    if isinstance(spec, Mapping | list | tuple):
        return any(map(needs_import, spec.items() if isinstance(spec, Mapping) else spec))
    module = getattr(spec.func if isinstance(spec, partial) else spec, "__module__", None) or ""
    return callable(spec) and not isinstance(spec, Augmentation) and module.split(".")[0] not in ("__main__", "sb3_visgen")


def portable(spec: AugmentationSpec) -> AugmentationSpec:
    """The spec in a form that unpickles anywhere."""
    return build(spec, 3, np.random.default_rng(0)) if needs_import(spec) else spec
