"""Apply augmentations to whole observations, whatever the layout of their images."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_visgen._images import ImageShape, image_shapes
from sb3_visgen._observations import ONLY_KEY, from_entries, space_entries, space_shapes, to_entries
from sb3_visgen.augmentations import Augmentation
from sb3_visgen.augmentations._spec import AUGMENTATIONS, AugmentationSpec, build, parse_spec


class _ImageAugmenter(nn.Module):
    def __init__(self, shape: ImageShape, spec: AugmentationSpec, rng: np.random.Generator, scaled: bool) -> None:
        super().__init__()
        steps = parse_spec(spec)
        self._geometric = all(AUGMENTATIONS[name]._geometric for name, _ in steps)
        frame_channels = 1 if self._geometric else shape.frame_channels()
        self.steps = nn.ModuleList(build(name, options, frame_channels, rng) for name, options in steps)
        self._shape = shape

        space = shape.space
        needs_no_scaling = self._geometric or (scaled and is_image_space(space))
        value_range = (0.0, 1.0) if needs_no_scaling else shape.black_and_white(frame_channels)
        if value_range is None:
            raise ValueError(f"Colour augmentations need to know black and white, but {space} is unbounded.")
        self._low, self._high = value_range
        low, high = shape.bounds()
        for step in self.steps:
            if isinstance(step, Augmentation) and step._geometric:
                low, high = step._evaluate(low), step._evaluate(high)
        bounds = [shape.from_planes(bound)[0].numpy().astype(space.dtype) for bound in (low, high)]
        self.output_space = spaces.Box(bounds[0], bounds[1], dtype=cast(Any, space.dtype))

    def forward(self, images: th.Tensor, draws: Sequence[th.Tensor] | None = None) -> th.Tensor:
        x = self._shape.to_planes(images)
        rescale = (self._low, self._high) != (0.0, 1.0)
        if rescale:
            x = (x.float() - self._low) / (self._high - self._low)
        for index, step in enumerate(self.steps):
            x = step(x if self._geometric else x.float(), None if draws is None else draws[index])
        return self._shape.from_planes(x * (self._high - self._low) + self._low if rescale else x)


class ObservationAugmenter(nn.Module):
    """
    Augments each image of a batch of observations, and keeps its layout and range. Other entries pass through.

    :param space: The observation space
    :param spec: The augmentations
    :param rng: Source of all random draws
    :param scaled: Whether observations have been through SB3's preprocessing, which divides images by 255
    :param layout: ``VisGenExtractor``'s arguments, of which those about the layout are read
    :param may_crop: Whether the output may be smaller than the input
    """

    def __init__(
        self,
        space: spaces.Space,
        spec: AugmentationSpec,
        rng: np.random.Generator,
        scaled: bool = False,
        layout: Mapping[str, Any] | None = None,
        may_crop: bool = False,
    ) -> None:
        super().__init__()
        options = {
            key: value for key, value in (layout or {}).items() if key in ("channels_first", "frame_channels", "image_keys")
        }
        shapes = image_shapes(space, **options) if parse_spec(spec) else {}
        if parse_spec(spec) and not shapes:
            raise ValueError(f"Augmentations need an image, and found none in {space}. Turn them off, or set `image_keys`.")
        entries: dict[str, Any] = space_entries(space)
        augmenters = {key: _ImageAugmenter(shape, spec, rng, scaled) for key, shape in shapes.items()}
        self._keys = list(augmenters)
        self.images = nn.ModuleList(augmenters.values())
        entries |= {key: augmenter.output_space for key, augmenter in augmenters.items()}
        self.output_space = spaces.Dict(list(entries.items())) if isinstance(space, spaces.Dict) else entries[ONLY_KEY]
        if not may_crop and space_shapes(self.output_space) != space_shapes(space):
            raise ValueError("This augmentation must keep the image's size. Use `shift` in place of `crop`.")

    def augmentations(self) -> list[Augmentation]:
        return [module for module in self.modules() if isinstance(module, Augmentation)]

    def prepare(self) -> None:
        """Read any files now, so that a bad folder fails before training does any work."""
        for augmentation in self.augmentations():
            augmentation._prepare()

    def forward(self, observations: Any, draws: Sequence[th.Tensor] | None = None) -> Any:
        """``draws`` repeats a change: one result of ``sample`` for each of :meth:`augmentations`."""
        entries = to_entries(observations)
        for index, (key, augmenter) in enumerate(zip(self._keys, self.images, strict=True)):
            n_steps = len(draws or ()) // len(self._keys)
            entries[key] = augmenter(entries[key], draws and draws[index * n_steps : (index + 1) * n_steps])
        return from_entries(entries, observations)
