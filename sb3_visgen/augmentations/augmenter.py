"""Apply augmentations to whole observations, whatever the layout of their images."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_visgen.augmentations.base import Augmentation, Unavailable, moves_pixels, parts_of
from sb3_visgen.augmentations.compose import AugmentationSpec, apply_in_turn, build, changes_acting, keep_geometry
from sb3_visgen.augmentations.masks import background_mask, mask_reader
from sb3_visgen.devices import is_traced
from sb3_visgen.observations.color_check import ColorCheck
from sb3_visgen.observations.entries import ONLY_KEY, from_entries, space_entries, space_shapes, to_dtype, to_entries
from sb3_visgen.observations.image import ImageSpec, is_byte_image
from sb3_visgen.observations.scale import ColorScale
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.randomness import uniform

# Wrong units show at once. Later checks would only make a GPU wait.
_CHECKED_BATCHES = 100


class _ImageAugmenter(nn.Module):
    """Runs its own copy of the steps on one image. Depth and segmentations get only those that move pixels."""

    _dtype = th.float32
    _n_checked = 0

    def __init__(self, shape: ImageSpec, steps: list[Augmentation], scaled: bool, dtype: th.dtype) -> None:
        super().__init__()
        recolors = bool(shape.n_colors) and not all(step.geometric for step in steps)
        self.shape = shape
        self.scale = ColorScale(shape, *shape.color_range(scaled)) if recolors else None
        if self.scale is not None:
            shape.warn_if_ambiguous()
            self._check_colors = ColorCheck(shape, (self.scale.black, self.scale.white))
        if shape.is_all_color and shape.space.dtype == np.uint8:
            self._dtype = dtype  # Depth and floats may need more than eight bits.
        # Not submodules: whatever state they have must stay out of optimizers and saved weights.
        self.steps = build(steps, shape.frame_channels, steps[0].rng, key=shape.key)
        if not shape.n_colors:
            self.steps = keep_geometry(self.steps, keep_values=True)
        self._changes_acting = changes_acting(self.steps)
        self.output_space = self._cropped_space()

    def _cropped_space(self) -> spaces.Box:
        shape = self.shape
        low, high = shape.bounds()
        for step in keep_geometry(self.steps):
            low, high = step.evaluate(low), step.evaluate(high)
        if low.shape[2:] == (shape.height, shape.width):
            return shape.space
        bounds = [to_dtype(shape.from_planes(bound)[0].numpy(), shape.space.dtype) for bound in (low, high)]
        return spaces.Box(bounds[0], bounds[1], dtype=cast(Any, shape.space.dtype))

    def forward(self, images: th.Tensor, draws: Sequence[th.Tensor], segmentation: th.Tensor | None) -> th.Tensor:
        if not self.training:
            return self._for_acting(images) if self._changes_acting else images
        if not is_traced(images.device) and self._n_checked < _CHECKED_BATCHES:
            self.check(images)
            self._n_checked += 1
        x = self.to_unit(images)
        self.observe(x)
        return self.from_unit(apply_in_turn(self.steps, x, draws, self.mask(x, segmentation)))

    def observe(self, x: th.Tensor) -> None:
        for part in parts_of(self.steps):
            part.observe(x)

    def _for_acting(self, images: th.Tensor) -> th.Tensor:
        x = self.to_unit(images)
        for step in self.steps:
            x = step.evaluate(x)
        return self.from_unit(x)

    def check(self, images: th.Tensor) -> None:
        if self.scale is not None and not (images.dtype == th.uint8 and self.scale.white == 255):
            self._check_colors(images)

    def to_unit(self, images: th.Tensor) -> th.Tensor:
        """Planes as the steps take them. Bytes that only move stay bytes."""
        if self.scale is None:
            return self.shape.to_planes(images if images.dtype == th.uint8 else images.float())
        return self.scale.to_unit(self.shape.to_planes(images.to(self._dtype)))

    def from_unit(self, x: th.Tensor) -> th.Tensor:
        return self.shape.from_planes(x if self.scale is None else self.scale.from_unit(x))

    def mask(self, x: th.Tensor, segmentation: th.Tensor | None) -> th.Tensor | None:
        """The mask that goes beside the planes ``x``, if a step reads one."""
        reader = mask_reader(self.steps)
        return None if reader is None else background_mask(reader, segmentation, x, self.shape.n_frames)

    def _apply(self, fn: Callable[[th.Tensor], th.Tensor], recurse: bool = True) -> "_ImageAugmenter":
        nn.ModuleList(self.steps)._apply(fn)  # What `to` calls
        return self


def _check_has_work(
    steps: Sequence[Augmentation], space: spaces.Space, shapes: Mapping[str, ImageSpec], mask_key: str | None
) -> None:
    if not shapes.keys() - {mask_key}:
        raise ValueError(f"Augmentations need an image, and found none in {space}. Turn them off, or set `image_keys`.")
    if not (all(step.geometric for step in steps) or any(shape.n_colors for shape in shapes.values())):
        kinds = ", ".join(f"{key!r} as {shape.kind}" for key, shape in shapes.items())
        warnings.warn(
            f"Colour augmentations have nothing to change, as they see {kinds}. "
            "If that is a picture, set `depth_keys` and `segmentation_keys` to lists without it.",
            stacklevel=3,
        )


class ObservationAugmenter(nn.Module):
    """
    Augments each image of a batch of observations, and keeps its layout and range. Other entries pass through.

    Colour changes touch only colour. If there is depth or a segmentation, all images move together.

    :param observed: What the observations hold
    :param spec: The augmentations
    :param rng: Source of all random draws
    :param scaled: Whether observations have been through SB3's preprocessing, which divides images by 255
    :param may_crop: Whether the output may be smaller than the input
    :param repeatable: Whether a row's draws must give the same change in any batch
    :param dtype: The precision in which images of bytes are changed
    """

    # The steps for which every image takes the draws of the first
    _shared: Sequence[int] = ()
    # The steps whose code is absent, until weights are loaded. An agent without stored weights can only be meant to train.
    _blocking: Sequence[Unavailable]

    def __init__(
        self,
        observed: ObservationSpec,
        spec: AugmentationSpec,
        rng: np.random.Generator,
        scaled: bool = False,
        may_crop: bool = False,
        repeatable: bool = False,
        dtype: th.dtype = th.float32,
    ) -> None:
        super().__init__()
        space = observed.space
        steps, entries = build(spec, 3, rng, repeatable), space_entries(space)
        self._blocking = [part for part in parts_of(steps) if isinstance(part, Unavailable)]
        self._mask_key = mask = cast(str | None, getattr(mask_reader(steps), "mask", None))
        observed = observed.with_segmentation(mask)
        shapes = observed.images if steps else {}
        if steps:
            _check_has_work(steps, space, shapes, mask)
        if observed.moves_together:
            self._shared = [index for index, step in enumerate(steps) if moves_pixels(step)]
        augmenters = {key: _ImageAugmenter(shape, steps, scaled, dtype) for key, shape in shapes.items()}
        if mask in augmenters and augmenters[mask].output_space.shape != entries[mask].shape:
            del augmenters[mask]  # Saved agents have a network for its whole size.
        self._keys = list(augmenters)
        self.images: Any = nn.ModuleList(augmenters.values())
        self.augmentations: list[Augmentation] = [step for augmenter in augmenters.values() for step in augmenter.steps]

        self._mask_scale = 255 if mask in entries and scaled and is_byte_image(entries[mask]) else 1
        stacks = [shape.n_frames for shape in shapes.values() if shape.n_colors]
        # The number of frames to stack, of a segmentation that the caller must supply
        self.masks_from_info = {mask: stacks[0]} if mask and mask not in entries and stacks else {}
        entries |= {key: augmenter.output_space for key, augmenter in augmenters.items()}
        self.output_space = spaces.Dict(list(entries.items())) if isinstance(space, spaces.Dict) else entries[ONLY_KEY]
        if not may_crop and space_shapes(self.output_space) != space_shapes(space):
            raise ValueError("This augmentation must keep the image's size. Use `shift` in place of `crop`.")

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._blocking = ()
        super()._load_from_state_dict(*args, **kwargs)

    def prepare(self) -> None:
        """Raise now if training would lack a file or the code of a step."""
        for part in parts_of(self.augmentations):
            part.prepare()

    def sample(self, n: int, repeat: int = 1) -> list[th.Tensor]:
        """Draws for ``n`` changes, each of which is made to ``repeat`` rows in a run."""
        return [step.sample(n).repeat_interleave(repeat, 0) for step in self.augmentations]

    def check(self, observations: Any) -> None:
        """Check that the colours of every image are in the range that the augmentations expect."""
        entries = to_entries(observations)
        for key, image, _ in self.by_image():
            image.check(entries[key])

    def forward(self, observations: Any, draws: Sequence[th.Tensor] | None = None, info: Mapping[str, Any] = {}) -> Any:
        """``draws`` repeats a change, and comes from :meth:`sample`. ``info`` has the segmentations of ``masks_from_info``."""
        for missing in self._blocking:  # SB3 tells an extractor nothing before a rollout, so the first action fails.
            missing.prepare()
        entries, segmentation = to_entries(observations), None
        if self.training and self._keys:
            segmentation, first = self.segmentation(entries, info), entries[self._keys[0]]
            if draws is None:
                draws = [uniform(step.rng, (len(first), 1 + step.n_draws), first.device) for step in self.augmentations]
        for key, image, image_draws in self.by_image(draws or ()):
            entries[key] = image(entries[key], image_draws, segmentation)
        return from_entries(entries, observations)

    def by_image(self, draws: Sequence[th.Tensor] = ()) -> list[tuple[str, _ImageAugmenter, list[th.Tensor]]]:
        """Each image's key, its augmenter, and the draws that it takes."""
        n_steps = len(draws) // max(len(self._keys), 1)
        images = []
        for index, key in enumerate(self._keys):
            image_draws = [draws[step if step in self._shared else index * n_steps + step] for step in range(n_steps)]
            images.append((key, self.images[index], image_draws))
        return images

    def segmentation(self, entries: Mapping[str, Any], info: Mapping[str, Any]) -> th.Tensor | None:
        """The one that the backgrounds name, before anything moves."""
        if self._mask_key is None:
            return None
        if self._mask_key not in entries:
            return info.get(self._mask_key)
        return (entries[self._mask_key].float() * self._mask_scale).round()
