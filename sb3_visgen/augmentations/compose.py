"""Build augmentations from whatever describes them, and combine them."""

import copy
import pkgutil
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_visgen.augmentations.background import Background
from sb3_visgen.augmentations.base import Augmentation, Setting, Unavailable, change_rows, parts_of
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

    def _evaluate_mask(self, mask: th.Tensor) -> th.Tensor:
        for part in self.parts:
            mask = part._evaluate_mask(mask)
        return mask

    def _split(self, draws: th.Tensor) -> Sequence[th.Tensor]:
        """The draws of each part."""
        return draws.split([1 + part.n_draws for part in self.parts], dim=1)

    def _change(self, images: th.Tensor, draws: th.Tensor, mask: th.Tensor | None) -> th.Tensor:
        return apply_in_turn(self.parts, images, self._split(draws), mask)

    def _move_mask(self, mask: th.Tensor, draws: th.Tensor) -> th.Tensor:
        return move_mask_in_turn(self.parts, mask, self._split(draws))

    def _copy_geometry(self, keeps_values: bool) -> Augmentation:
        parts = nn.ModuleList(keep_geometry(self.parts, keeps_values))
        duplicate = copy.deepcopy(self, {id(self.parts): parts, id(self.rng): self.rng})
        duplicate.geometric = True
        return duplicate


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
        given = [1] * len(self.parts) if weights is None else weights
        shares = np.array([as_number("weights", weight) for weight in given])
        if len(shares) != len(self.parts) or not shares.any():
            raise ValueError(f"`one_of` needs some augmentations and a weight for each, got {len(self.parts)} and {weights}.")
        self._edges = [0.0, *(shares.cumsum() / shares.sum()).tolist()]
        self.n_draws = 2 + max(part.n_draws for part in self.parts)

    def evaluate(self, images: th.Tensor) -> th.Tensor:
        return images

    def _evaluate_mask(self, mask: th.Tensor) -> th.Tensor:
        return mask

    def _choices(self, draws: th.Tensor) -> Iterator[tuple[Augmentation, th.Tensor, th.Tensor]]:
        """Each part, which samples have chosen it, and its draws."""
        choice, shared = draws[:, 0], draws[:, 1:]
        for part, low, high in zip(self.parts, self._edges, self._edges[1:], strict=False):
            yield part, (choice >= low) & (choice < high), shared[:, : 1 + part.n_draws]

    def _change(self, images: th.Tensor, draws: th.Tensor, mask: th.Tensor | None) -> th.Tensor:
        changed = images
        for part, chosen, part_draws in self._choices(draws):
            inputs = (images, part_draws) if mask is None else (images, part_draws, mask)
            changed = change_rows(chosen, part, inputs, changed)
        return changed

    def _move_mask(self, mask: th.Tensor, draws: th.Tensor) -> th.Tensor:
        moved = mask
        for part, chosen, part_draws in self._choices(draws):
            moved = change_rows(chosen, part.move_mask, (mask, part_draws), moved)
        return moved


def apply_in_turn(
    steps: Sequence[Augmentation], images: th.Tensor, draws: Sequence[th.Tensor], mask: th.Tensor | None = None
) -> th.Tensor:
    """Each step takes its own draws, and the mask as the steps before it have moved it."""
    for step, step_draws in zip(steps, draws, strict=True):
        if mask is None:
            images = step(images, step_draws)
        else:
            images, mask = step(images, step_draws, mask), step.move_mask(mask, step_draws)
    return images


def move_mask_in_turn(steps: Sequence[Augmentation], mask: th.Tensor, draws: Sequence[th.Tensor]) -> th.Tensor:
    """The mask that fits the result of :func:`apply_in_turn`."""
    for step, step_draws in zip(steps, draws, strict=True):
        mask = step.move_mask(mask, step_draws)
    return mask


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
    if spec is None:
        return []
    steps: list[tuple[Any, Any]] = []
    for item in spec if isinstance(spec, list | tuple) else [spec]:
        steps += item.items() if isinstance(item, Mapping) else [(item, None)]
    return steps


def _create(source: Any, options: Any) -> Augmentation:
    if isinstance(source, list | tuple):
        source, options = Compose, source
    if isinstance(source, str) and "." in source:
        try:
            source = pkgutil.resolve_name(source)
        except (ImportError, AttributeError) as error:
            warnings.warn(f"Cannot import {source}, so a saved agent acts without it, and none can train.", stacklevel=1)
            return Unavailable(source, error)
    if not callable(source):
        check_choice("augmentation", source, AUGMENTATIONS)
        source = AUGMENTATIONS[source]
    if source in (Compose, OneOf) and isinstance(options, list | tuple):
        options = {"augmentations": options}
    if not isinstance(options, Mapping | None):
        raise ValueError(f"The options of {source!r} must be a dict, got {options!r}.")
    if isinstance(source, type):
        try:
            source = source(**options or {})
        except TypeError as error:
            raise ValueError(f"Bad option for the augmentation {source!r}: {error}") from error
    elif options:
        source = partial(source, **options)
    return source if isinstance(source, Augmentation) else Transform(source)


def build(
    spec: AugmentationSpec, frame_channels: int, rng: np.random.Generator, repeatable: bool = False, key: str = ""
) -> list[Augmentation]:
    """The steps of a spec, in the :class:`Setting` of these arguments. Each is a copy, as each camera needs its own."""
    setting = Setting(frame_channels, rng, repeatable, key)
    with th.random.fork_rng([]):  # Constructors seed themselves from torch, which would shift the model's initial weights.
        return [_create(source, options)._copy_for(setting) for source, options in parse_spec(spec)]


def keep_geometry(steps: Sequence[Augmentation], keep_values: bool = False) -> list[Augmentation]:
    """Copies of the steps that move pixels as they do for the same draws, and change no colour."""
    return [step._copy_geometry(keep_values) for step in steps]


def changes_acting(steps: Sequence[Augmentation]) -> bool:
    """Whether any of them may be other than the identity in eval mode."""
    identities = Augmentation.evaluate, Compose.evaluate, OneOf.evaluate
    return any(type(part).evaluate not in identities for part in parts_of(steps))


def needs_import(spec: Any) -> bool:
    """Whether unpickling the spec fails where the user's code is absent."""
    if isinstance(spec, Mapping | list | tuple):
        return any(map(needs_import, spec.items() if isinstance(spec, Mapping) else spec))
    if isinstance(spec, Augmentation) or not callable(spec):
        return False
    function = spec.func if isinstance(spec, partial) else spec
    module = getattr(function, "__module__", None) or ""
    return module.split(".")[0] not in ("__main__", "sb3_visgen")


def portable(spec: AugmentationSpec) -> AugmentationSpec:
    """The spec in a form that unpickles anywhere."""
    return build(spec, 3, np.random.default_rng(0)) if needs_import(spec) else spec
