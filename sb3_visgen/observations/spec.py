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

MIN_IMAGE_SIDE = 16


@dataclass(frozen=True)
class ObservationSpec:
    """
    What each entry of an observation holds. :meth:`infer` makes one.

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
        named = dict.fromkeys(_named(space, depth_keys), DEPTH)
        if both := [key for key in _named(space, segmentation_keys) if key in named]:
            raise ValueError(f"{both[0]!r} is in both `depth_keys` and `segmentation_keys`.")
        named |= dict.fromkeys(_named(space, segmentation_keys), SEGMENTATION)
        keys = list(dict.fromkeys([*find_image_keys(space, image_keys), *named]))
        guessed = {kind for kind, given in [(DEPTH, depth_keys), (SEGMENTATION, segmentation_keys)] if given is None}
        # One value for several images is about those that turn out to be colour.
        only_key = keys if len(keys) == 1 else []
        own_channels, own_ranges = by_key(space, frame_channels, only_key), by_key(space, value_range, only_key)
        firsts, channels, ranges = (by_key(space, option, keys) for option in (channels_first, frame_channels, value_range))

        images = {}
        for key in keys:
            entry, first = space_entries(space)[key], firsts.get(key)
            axes = ImageSpec.infer(entry, first, key=key)
            may_be_rgbd = key not in channels and DEPTH in guessed and (axes.frames_are_guessed or axes.frame_channels == 4)
            if may_be_rgbd and is_rgbd(key, axes.bounds()[1]):
                channels[key] = 4
            guess = COLOR if key in own_ranges else kind_by_name(key) or _kind_by_space(axes, channels.get(key))
            kind = named.get(key, SEGMENTATION if key == mask else guess if guess in guessed else COLOR)
            if kind == COLOR:
                images[key] = ImageSpec.infer(entry, first, channels.get(key), kind, ranges.get(key), key)
            else:
                images[key] = ImageSpec.infer(entry, first, own_channels.get(key), kind, key=key)
        return cls(space, images)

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


def _kind_by_space(image: ImageSpec, frame_channels: int | None) -> str:
    if frame_channels is None or image.channels % as_count("frame_channels", frame_channels):
        frame_channels = image.frame_channels
    return COLOR if frame_channels >= 3 else kind_by_values(image.space.dtype, image.space.low.min(), image.space.high.max())
