"""Apply augmentations to whole observations, whatever the layout of their images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_visgen.augmentations import Augmentation, Transform
from sb3_visgen.augmentations.spec import AugmentationSpec, build, parse_spec, parts_of
from sb3_visgen.common.images import ImageShape, image_shapes
from sb3_visgen.common.observations import ONLY_KEY, from_entries, space_entries, space_shapes, to_entries
from sb3_visgen.common.random_streams import uniform


class _ImageAugmenter(nn.Module):
    def __init__(self, shape: ImageShape, spec: AugmentationSpec, rng: np.random.Generator, scaled: bool) -> None:
        super().__init__()
        self._geometric = all(step.geometric for step in build(spec, 3, rng))
        frame_channels = 1 if self._geometric else shape.frame_channels()
        # Not submodules: whatever state they have must stay out of optimizers and saved weights.
        self.steps = build(spec, frame_channels, rng)
        self._shape = shape

        space = shape.space
        needs_no_scaling = self._geometric or (scaled and is_image_space(space))
        value_range = (0.0, 1.0) if needs_no_scaling else shape.black_and_white(frame_channels)
        if value_range is None:
            raise ValueError(f"Colour augmentations need to know black and white, but {space} is unbounded.")
        self._low, self._high = value_range
        low, high = shape.bounds()
        for part in parts_of(self.steps):
            if part.geometric:
                low, high = part.evaluate(low), part.evaluate(high)
        bounds = [shape.from_planes(bound)[0].numpy().astype(space.dtype) for bound in (low, high)]
        self.output_space = spaces.Box(bounds[0], bounds[1], dtype=cast(Any, space.dtype))

    def forward(self, images: th.Tensor, draws: Iterator[th.Tensor] | None = None) -> th.Tensor:
        x = self._shape.to_planes(images if self._geometric else images.float())
        rescale = (self._low, self._high) != (0.0, 1.0)
        if rescale:
            x = (x - self._low) / (self._high - self._low)
        for part in parts_of(self.steps) if self.training else ():
            part.observe(x)
        for step in self.steps:
            if self.training:
                x = step(x, uniform(step.rng, (len(x), 1 + step.n_draws), x.device) if draws is None else next(draws))
            else:
                x = step.evaluate(x)
        return self._shape.from_planes(x * (self._high - self._low) + self._low if rescale else x)

    def _apply(self, fn: Callable[[th.Tensor], th.Tensor], recurse: bool = True) -> "_ImageAugmenter":
        nn.ModuleList(self.steps)._apply(fn)  # What `to` calls
        return self


class ObservationAugmenter(nn.Module):
    """
    Augments each image of a batch of observations, and keeps its layout and range. Other entries pass through.

    :param space: The observation space
    :param spec: The augmentations
    :param rng: Source of all random draws
    :param scaled: Whether observations have been through SB3's preprocessing, which divides images by 255
    :param layout: ``VisGenExtractor``'s arguments, of which those about the layout are read
    :param may_crop: Whether the output may be smaller than the input
    :param repeatable: Whether a row's draws must give the same change in any batch
    """

    def __init__(
        self,
        space: spaces.Space,
        spec: AugmentationSpec,
        rng: np.random.Generator,
        scaled: bool = False,
        layout: Mapping[str, Any] | None = None,
        may_crop: bool = False,
        repeatable: bool = False,
    ) -> None:
        super().__init__()
        options = {key: (layout or {}).get(key) for key in ("channels_first", "frame_channels", "image_keys")}
        shapes = image_shapes(space, **options) if parse_spec(spec) else {}
        if parse_spec(spec) and not shapes:
            raise ValueError(f"Augmentations need an image, and found none in {space}. Turn them off, or set `image_keys`.")
        augmenters = {key: _ImageAugmenter(shape, spec, rng, scaled) for key, shape in shapes.items()}
        self._keys = list(augmenters)
        self.images = nn.ModuleList(augmenters.values())
        self.augmentations: list[Augmentation] = [step for augmenter in augmenters.values() for step in augmenter.steps]
        for part in parts_of(self.augmentations):
            if repeatable and isinstance(part, Transform):
                part.per_sample = True
        entries = space_entries(space) | {key: augmenter.output_space for key, augmenter in augmenters.items()}
        self.output_space = spaces.Dict(list(entries.items())) if isinstance(space, spaces.Dict) else entries[ONLY_KEY]
        if not may_crop and space_shapes(self.output_space) != space_shapes(space):
            raise ValueError("This augmentation must keep the image's size. Use `shift` in place of `crop`.")

    def prepare(self) -> None:
        for part in parts_of(self.augmentations):
            part.prepare()

    def forward(self, observations: Any, draws: Sequence[th.Tensor] | None = None) -> Any:
        """``draws`` repeats a change: one result of ``sample`` for each of ``augmentations``."""
        entries, remaining = to_entries(observations), None if draws is None else iter(draws)
        for key, augmenter in zip(self._keys, self.images, strict=True):
            entries[key] = augmenter(entries[key], remaining)
        return from_entries(entries, observations)
