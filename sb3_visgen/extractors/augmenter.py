"""Apply augmentations to whole observations, whatever the layout of their images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_visgen.augmentations import Augmentation, Background, Compose, Transform
from sb3_visgen.augmentations.spec import AugmentationSpec, build, parse_spec, parts_of
from sb3_visgen.common.images import ImageShape, image_shapes, layout_options
from sb3_visgen.common.observations import ONLY_KEY, from_entries, space_entries, space_shapes, to_entries
from sb3_visgen.common.random_streams import uniform
from sb3_visgen.common.temporary import patch


def _mask_key(parts: Sequence[Augmentation]) -> str | None:
    keys = {part.mask for part in parts if isinstance(part, Background) and isinstance(part.mask, str)}
    if len(keys) > 1:
        raise ValueError(f"All backgrounds must use one segmentation, got {sorted(keys)}.")
    return next(iter(keys), None)


class _ImageAugmenter(nn.Module):
    _dtype = th.float32
    mask_key: str | None = None

    def __init__(
        self, shape: ImageShape, spec: AugmentationSpec, rng: np.random.Generator, scaled: bool, dtype: th.dtype
    ) -> None:
        super().__init__()
        parts = parts_of(build(spec, 3, rng))
        self._geometric = all(part.geometric for part in parts)
        frame_channels = 1 if self._geometric else shape.frame_channels()
        self._shape, self._dtype, self.n_frames = shape, dtype, shape.channels // frame_channels
        self.mask_key = _mask_key(parts)
        # Not submodules: whatever state they have must stay out of optimizers and saved weights.
        self.steps = build(spec, frame_channels + (self.mask_key is not None), rng)

        space = shape.space
        needs_no_scaling = self._geometric or (scaled and is_image_space(space))
        value_range = (0.0, 1.0) if needs_no_scaling else shape.black_and_white(frame_channels)
        if value_range is None:
            raise ValueError(f"Colour augmentations need to know black and white, but {space} is unbounded.")
        self._low, self._high = value_range
        if frame_channels == 4 or space.dtype != np.uint8:
            self._dtype = th.float32  # Depth and floats may need more than eight bits.
        low, high = shape.bounds()
        for part in parts:
            if part.geometric:
                low, high = part.evaluate(low), part.evaluate(high)
        bounds = [shape.from_planes(bound)[0].numpy().astype(space.dtype) for bound in (low, high)]
        self.output_space = spaces.Box(bounds[0], bounds[1], dtype=cast(Any, space.dtype))

    def forward(self, images: th.Tensor, draws: Iterator[th.Tensor] | None, segmentation: th.Tensor | None) -> th.Tensor:
        x = self._to_unit(images, segmentation)
        for part in parts_of(self.steps) if self.training else ():
            part.observe(x)
        return self._from_unit(self._run(x, draws))

    def labels(
        self, images: th.Tensor, draws: Iterator[th.Tensor] | None, segmentation: th.Tensor | None
    ) -> tuple[th.Tensor, th.Tensor]:
        parts = parts_of(self.steps)
        with ExitStack() as stack:
            for part in parts:
                if draws is None or not (part.geometric or isinstance(part, Compose)):
                    stack.enter_context(patch(part, "forward", lambda images, draws: images))
            x = self._run(self._to_unit(images, segmentation), draws)
        finder = next((part for part in parts if isinstance(part, Background)), None)
        finder = finder or Background(frame_channels=self._shape.frame_channels(), rng=parts[0].rng)
        scale = 255 if self._geometric and images.dtype == th.uint8 else 1
        return self._from_unit(x), finder.find(x / scale, finder.sample(len(x)))

    def pictures(self, images: th.Tensor) -> np.ndarray:
        n_channels = self._shape.frame_channels()
        low, high = self._shape.black_and_white(n_channels) or (images.min().item(), images.max().item())
        frames = (self._shape.to_planes(images.float())[:, -n_channels:][:, :3] - low) / (high - low)
        return (255 * frames.clamp(0, 1)).round().byte().expand(-1, 3, -1, -1).movedim(1, 3).cpu().numpy()

    def _run(self, x: th.Tensor, draws: Iterator[th.Tensor] | None) -> th.Tensor:
        for step in self.steps:
            if self.training:
                x = step(x, uniform(step.rng, (len(x), 1 + step.n_draws), x.device) if draws is None else next(draws))
            else:
                x = step.evaluate(x)
        return x

    def _to_unit(self, images: th.Tensor, segmentation: th.Tensor | None) -> th.Tensor:
        """Planes in [0, 1]. A segmentation becomes one more channel of each frame, and so moves with it."""
        x = self._shape.to_planes(images if self._geometric else images.to(self._dtype))
        if (self._low, self._high) != (0.0, 1.0):
            x = (x - self._low if self._low else x) / (self._high - self._low)
        if self.mask_key is None:
            return x
        if segmentation is None:
            raise ValueError(
                f"`mask={self.mask_key!r}` is no key of the observation. Only `robustify` can read it from `info`."
            )
        if segmentation.shape[-2:] != x.shape[2:]:
            segmentation = segmentation.movedim(-1, 1)
        if segmentation.shape[-2:] != x.shape[2:] or segmentation[0].numel() // x[0, 0].numel() not in (1, self.n_frames):
            raise ValueError(f"The segmentation {self.mask_key!r} must have the image's size, and one channel for each frame.")
        finder = next(part for part in parts_of(self.steps) if isinstance(part, Background) and part.mask == self.mask_key)
        mask = finder.is_background(segmentation).reshape(len(x), -1, 1, *x.shape[2:]).expand(-1, self.n_frames, -1, -1, -1)
        return th.cat([x.unflatten(1, (self.n_frames, -1)), mask.to(x.dtype)], dim=2).flatten(1, 2)

    def _from_unit(self, x: th.Tensor) -> th.Tensor:
        if self.mask_key is not None:
            x = x.unflatten(1, (self.n_frames, -1))[:, :, :-1].flatten(1, 2)
        if (self._low, self._high) != (0.0, 1.0):
            x = x * (self._high - self._low) + self._low if self._low else x * self._high
        return self._shape.from_planes(x)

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
    :param dtype: The precision in which images of bytes are changed
    """

    _mask_key: str | None = None

    def __init__(
        self,
        space: spaces.Space,
        spec: AugmentationSpec,
        rng: np.random.Generator,
        scaled: bool = False,
        layout: Mapping[str, Any] | None = None,
        may_crop: bool = False,
        repeatable: bool = False,
        dtype: th.dtype = th.float32,
    ) -> None:
        super().__init__()
        shapes = image_shapes(space, **layout_options(layout)) if parse_spec(spec) else {}
        self._mask_key = mask = _mask_key(parts_of(build(spec, 3, rng)))
        shapes = {key: shape for key, shape in shapes.items() if key != mask}
        if parse_spec(spec) and not shapes:
            raise ValueError(f"Augmentations need an image, and found none in {space}. Turn them off, or set `image_keys`.")
        augmenters = {key: _ImageAugmenter(shape, spec, rng, scaled, dtype) for key, shape in shapes.items()}
        self._keys = list(augmenters)
        self.images = nn.ModuleList(augmenters.values())
        self.augmentations: list[Augmentation] = [step for augmenter in augmenters.values() for step in augmenter.steps]
        for part in parts_of(self.augmentations):
            if repeatable and isinstance(part, Transform):
                part.per_sample = True
        entries = space_entries(space)
        self._mask_scale = 255 if mask in entries and scaled and is_image_space(entries[mask]) else 1
        # The number of frames to stack, of a segmentation that the caller must supply
        self.masks_from_info = {mask: next(iter(augmenters.values())).n_frames} if mask and mask not in entries else {}
        entries |= {key: augmenter.output_space for key, augmenter in augmenters.items()}
        self.output_space = spaces.Dict(list(entries.items())) if isinstance(space, spaces.Dict) else entries[ONLY_KEY]
        if not may_crop and space_shapes(self.output_space) != space_shapes(space):
            raise ValueError("This augmentation must keep the image's size. Use `shift` in place of `crop`.")

    def prepare(self) -> None:
        for part in parts_of(self.augmentations):
            part.prepare()

    def forward(self, observations: Any, draws: Sequence[th.Tensor] | None = None, info: Mapping[str, Any] = {}) -> Any:
        """``draws`` repeats a change: one result of ``sample`` for each of ``augmentations``."""
        entries, remaining = to_entries(observations), None if draws is None else iter(draws)
        for key, augmenter in zip(self._keys, self.images, strict=True):
            entries[key] = augmenter(entries[key], remaining, self._segmentation(entries, info))
        return from_entries(entries, observations)

    def labels(
        self, observations: Any, draws: Sequence[th.Tensor] | None, info: Mapping[str, Any]
    ) -> tuple[Any, dict[str, th.Tensor]]:
        """The observations after only the steps that move pixels (none without ``draws``), and their backgrounds."""
        entries, backgrounds, remaining = to_entries(observations), {}, None if draws is None else iter(draws)
        for key, augmenter in zip(self._keys, cast(Any, self.images), strict=True):
            entries[key], backgrounds[key] = augmenter.labels(entries[key], remaining, self._segmentation(entries, info))
        return from_entries(entries, observations), backgrounds

    def pictures(self, key: str, images: th.Tensor) -> np.ndarray:
        """The newest frame of each row of one entry, as RGB bytes."""
        return cast(Any, self.images[self._keys.index(key)]).pictures(images)

    def _segmentation(self, entries: Mapping[str, Any], info: Mapping[str, Any]) -> th.Tensor | None:
        if self._mask_key is None or self._mask_key not in entries:
            return info.get(self._mask_key or "")
        return (entries[self._mask_key] * self._mask_scale).round()
