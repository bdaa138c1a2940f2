"""The one description of an observation, and how it is inferred."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium import spaces

from sb3_visgen.checks import as_count, check_choice
from sb3_visgen.observations.entries import space_entries
from sb3_visgen.observations.image import ImageSpec, ValueRange
from sb3_visgen.observations.kinds import COLOR, DEPTH, SEGMENTATION, is_rgbd, kind_by_name, kind_by_values
from sb3_visgen.observations.normalization import Standardization
from sb3_visgen.observations.summary import summarize

MIN_IMAGE_SIDE = 16


@dataclass(frozen=True, repr=False)
class ObservationSpec:
    """
    What each entry of an observation holds. It prints as a table, and ``describe_observation`` gives one.

    :param space: The observation space, in the env's units
    :param images: Those of its entries that are images, by key
    :param standardized: The entries that the agent sees in other units, by key
    """

    space: spaces.Space
    images: dict[str, ImageSpec]
    standardized: dict[str, Standardization] = field(default_factory=dict)

    @classmethod
    def infer(
        cls,
        space: spaces.Space,
        channels_first: bool | Mapping[str, bool] | None = None,
        frame_channels: int | Mapping[str, int] | None = None,
        image_keys: Sequence[str] | None = None,
        value_range: ValueRange | Mapping[str, ValueRange] | None = None,
        depth_keys: Sequence[str] | None = None,
        segmentation_keys: Sequence[str] | None = None,
        mask: Any = None,
    ) -> "ObservationSpec":
        """
        Describe a space, by the options in ``docs/observations.md``.

        :param mask: If this is a key, that entry is a segmentation.
        """
        named_kinds = _named_kinds(space, depth_keys, segmentation_keys)
        keys = list(dict.fromkeys([*find_image_keys(space, image_keys), *named_kinds]))
        # A list of keys, even an empty one, turns the guess of that kind off.
        may_guess = {COLOR: True, DEPTH: depth_keys is None, SEGMENTATION: segmentation_keys is None}
        firsts = by_key(space, channels_first, keys)
        # One value for several images is about those that turn out to be colour.
        color_frames, color_ranges = by_key(space, frame_channels, keys), by_key(space, value_range, keys)
        only_key = keys if len(keys) == 1 else []
        keyed_frames, keyed_ranges = by_key(space, frame_channels, only_key), by_key(space, value_range, only_key)

        images = {}
        for key in keys:
            entry, first = space_entries(space)[key], firsts.get(key)
            by_shape = ImageSpec.infer(entry, first, key=key)
            if key not in color_frames and may_guess[DEPTH] and _seems_rgbd(by_shape):
                color_frames[key] = 4

            if key in named_kinds:
                kind = named_kinds[key]
            elif key == mask:
                kind = SEGMENTATION
            elif key in keyed_ranges:
                kind = COLOR
            else:
                guess = kind_by_name(key) or _kind_by_space(by_shape, color_frames.get(key))
                kind = guess if may_guess[guess] else COLOR

            if kind == COLOR:
                images[key] = ImageSpec.infer(entry, first, color_frames.get(key), kind, color_ranges.get(key), key)
            else:
                images[key] = ImageSpec.infer(entry, first, keyed_frames.get(key), kind, key=key)
        return cls(space, images)

    def options(self) -> dict[str, Any]:
        """The six options as plain data, such as a model's ``observation_layout`` takes. They give the same images again."""
        images = self.images.items()
        return {
            "image_keys": list(self.images),
            "depth_keys": [key for key, image in images if image.kind == DEPTH],
            "segmentation_keys": [key for key, image in images if image.kind == SEGMENTATION],
            "channels_first": {key: bool(image.channels_first) for key, image in images},
            "frame_channels": {key: int(image.frame_channels) for key, image in images if not image.frames_are_guessed},
            "value_range": {key: list(image.value_range) for key, image in images if image.value_range is not None},
        }

    def for_space(self, space: spaces.Space) -> "ObservationSpec":
        """The same images in a space where they have other sizes or bounds, such as after a crop."""
        return ObservationSpec.infer(space, **self.options())

    def __repr__(self) -> str:
        return summarize(space_entries(self.space), self.images, self.standardized)

    def with_segmentation(self, key: str | None) -> "ObservationSpec":
        """The same, except that an image of that key is a segmentation."""
        if key not in self.images or self.images[key].kind == SEGMENTATION:
            return self
        image = ImageSpec.infer(self.images[key].space, self.images[key].channels_first, kind=SEGMENTATION, key=key)
        return replace(self, images=self.images | {key: image})

    @property
    def color_images(self) -> dict[str, ImageSpec]:
        return {key: image for key, image in self.images.items() if image.n_colors}

    @property
    def moves_together(self) -> bool:
        """Whether one movement must apply to all images. Depth and segmentations stay aligned with every camera that way."""
        return any(image.kind != COLOR for image in self.images.values())


def find_image_keys(space: spaces.Space, image_keys: Sequence[str] | None = None) -> list[str]:
    """The given keys, checked, or else those of Boxes with two to four axes of which two are long enough."""
    if image_keys is not None:
        return _named(space, image_keys)
    shapes = {key: entry.shape for key, entry in space_entries(space).items() if isinstance(entry, spaces.Box)}
    return [key for key, shape in shapes.items() if len(shape) in (2, 3, 4) and sorted(shape)[-2] >= MIN_IMAGE_SIDE]


def by_key(space: spaces.Space, option: Any, keys: Sequence[str]) -> dict[str, Any]:
    """An option that is a dict by key, or one value for all of ``keys``."""
    values = option if isinstance(option, Mapping) else dict.fromkeys(keys, option)
    return {key: values[key] for key in _named(space, list(values)) if values[key] is not None}


def _named(space: spaces.Space, keys: Sequence[str] | None) -> list[str]:
    keys = [keys] if isinstance(keys, str) else list(keys or ())
    for key in keys:
        check_choice("observation key", key, space_entries(space))
    return keys


def _named_kinds(
    space: spaces.Space, depth_keys: Sequence[str] | None, segmentation_keys: Sequence[str] | None
) -> dict[str, str]:
    kinds = dict.fromkeys(_named(space, depth_keys), DEPTH)
    for key in _named(space, segmentation_keys):
        if kinds.get(key) == DEPTH:
            raise ValueError(f"{key!r} is in both `depth_keys` and `segmentation_keys`.")
        kinds[key] = SEGMENTATION
    return kinds


def _seems_rgbd(image: ImageSpec) -> bool:
    shape_allows_it = image.frames_are_guessed or image.frame_channels == 4
    return shape_allows_it and is_rgbd(image.key, image.bounds()[1])


def _kind_by_space(image: ImageSpec, frame_channels: int | None) -> str:
    if frame_channels is None or image.channels % as_count("frame_channels", frame_channels):
        frame_channels = image.frame_channels
    return COLOR if frame_channels >= 3 else kind_by_values(image.space.dtype, image.space.low.min(), image.space.high.max())
