"""The one description of an observation's images: what each holds, how its axes lie, and its range."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_visgen.common.checks import as_count, check_choice
from sb3_visgen.common.frame_stacks import with_frame_channels
from sb3_visgen.common.image_kinds import COLOR, DEPTH, SEGMENTATION, is_rgbd, kind_by_name, kind_by_values
from sb3_visgen.common.observations import space_entries

MIN_IMAGE_SIDE = 16
# A wider range is a space's way to say that it has no bounds.
MAX_RANGE = 2**24
# Noise may carry colours past black or white. Only other units carry them this far, as a share of the range.
_OVERSHOOT = 0.9

ValueRange = tuple[float, float]


class Layout(TypedDict, total=False):
    """The options that describe an observation. Every part of the package takes the same (see ``docs/observations.md``)."""

    channels_first: bool | Mapping[str, bool] | None
    frame_channels: int | Mapping[str, int] | None
    image_keys: Sequence[str] | None
    value_range: ValueRange | Mapping[str, ValueRange] | None
    depth_keys: Sequence[str] | None
    segmentation_keys: Sequence[str] | None


LAYOUT_OPTIONS = tuple(Layout.__annotations__)


def color_channels(frame_channels: int) -> int:
    """How many of a frame's channels are colour. They come first, and the others, such as depth, only move."""
    return 3 if frame_channels >= 3 else 1


class ImageShape:
    """
    The meaning of an image's axes and values.

    :param space: Of shape (H, W), (C, H, W), (H, W, C), (T, C, H, W) or (T, H, W, C)
    :param channels_first: Whether C comes before H and W. By default, C is the shortest of the three.
    :param frame_channels: Channels of one frame, where the shape does not tell
    :param kind: ``color``, ``depth`` or ``segmentation``
    :param value_range: Black and white, where the bounds do not tell
    :param key: What messages call it
    """

    # For policies that were pickled whole without them
    kind, key = COLOR, "observation"
    value_range: ValueRange | None = None
    _has_been_bright = False

    def __init__(
        self,
        space: spaces.Space,
        channels_first: bool | None = None,
        frame_channels: int | None = None,
        kind: str = COLOR,
        value_range: ValueRange | None = None,
        key: str = "observation",
    ) -> None:
        if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
            raise ValueError(f"An image must be a Box with two to four axes, but {key!r} is {space}. Check `image_keys`.")
        first, middle, last = (1, *space.shape)[-3:]
        if len(space.shape) == 2:
            channels_first = True
        elif channels_first is None:
            if min(first, last) >= min(middle, max(first, last)):
                raise ValueError(f"Cannot tell which axis of shape {space.shape} holds the channels. Set `channels_first`.")
            channels_first = first < last
        elif channels_first not in (True, False):
            raise ValueError(f"`channels_first` must be True or False, got {channels_first!r}.")
        self.space, self.kind, self.key = space, kind, key
        self.value_range = None if value_range is None else _as_range(value_range)
        self.channels_first = channels_first
        channels, self.height, self.width = (first, middle, last) if channels_first else (last, first, middle)
        self.channels = channels
        if len(space.shape) == 4:
            self.channels *= space.shape[0]
            frame_channels = frame_channels or channels
        if frame_channels is not None and self.channels % as_count("frame_channels", frame_channels):
            raise ValueError(f"`frame_channels={frame_channels}` does not divide the {self.channels} channels of {key!r}.")
        self._frame_channels = frame_channels

    def frame_channels(self, warn: bool = True) -> int:
        """Channels of one frame. Only code that changes colours needs to be sure, so only it warns about a guess."""
        if self._frame_channels is not None:
            return self._frame_channels
        if self.kind != COLOR:
            return 1
        if self.channels % 3 == 0:
            return 3
        if self.channels % 4 == 0 and warn:
            warnings.warn(
                f"An image with {self.channels} channels may be grey frames or RGB-D, and is treated as grey frames. "
                "Set `frame_channels` to 1 (grey) or 4 (RGB-D).",
                stacklevel=2,
            )
        return 1

    @property
    def n_frames(self) -> int:
        return self.channels // self.frame_channels(warn=False)

    @property
    def n_colors(self) -> int:
        """The colour channels at the start of each frame: 3, 1, or 0 in depth and segmentations."""
        return color_channels(self.frame_channels(warn=False)) if self.kind == COLOR else 0

    @property
    def is_all_color(self) -> bool:
        return self.n_colors == self.frame_channels(warn=False)

    def is_color(self, device: th.device | None = None) -> th.Tensor:
        """Which planes are colour, as (channels, 1, 1)."""
        return (th.arange(self.channels, device=device) % self.frame_channels(warn=False) < self.n_colors).view(-1, 1, 1)

    def bounds(self) -> tuple[th.Tensor, th.Tensor]:
        """The space's lowest and highest image, each as a batch of one in planes."""
        low, high = (self.to_planes(th.tensor(bound[None]).float()) for bound in (self.space.low, self.space.high))
        return low, high

    def black_and_white(self) -> ValueRange | None:
        """The range of the colour channels, or None if it is not known."""
        if self.value_range is not None or not self.n_colors:
            return self.value_range
        low, high = (bound[0, self.is_color().flatten()] for bound in self.bounds())
        black, white = low.min().item(), high.max().item()
        return (black, white) if 0 < white - black < MAX_RANGE else None

    def color_range(self, scaled: bool = False) -> ValueRange:
        """Black and white, or an error. ``scaled`` is for images that SB3 has preprocessed, and so has divided if bytes."""
        if (found := self.black_and_white()) is None:
            raise ValueError(
                f"Cannot tell black and white from the bounds of {self.key!r}, {self.space}. "
                "Set `value_range`, or name it in `depth_keys` if it is no picture."
            )
        return (found[0] / 255, found[1] / 255) if scaled and is_image_space(self.space) else found

    def check_colors(self, images: th.Tensor, value_range: ValueRange) -> None:
        """Raise if a batch has colours that are far outside the range, and would all become black or white."""
        planes = self.to_planes(images.detach().float())
        colors = planes if self.is_all_color else planes[:, self.is_color().flatten()]
        low, high = (end.item() for end in colors.aminmax())
        if np.isnan(low):
            raise ValueError(f"The colours of {self.key!r} hold NaN. SB3's VecCheckNan finds the step that gives it.")
        black, white = value_range
        slack = _OVERSHOOT * (white - black)
        if not min(black - slack, 0) <= low <= high <= white + slack:  # RecurrentPPO pads with 0.
            fix = "Keep the policy's `normalize_images` on" if is_image_space(self.space) else "Set `value_range`"
            raise ValueError(
                f"The colours of {self.key!r} should lie between {black:g} and {white:g}, but go from {low:g} to {high:g}. "
                f"{fix}, or make the env's values agree with its space."
            )
        self._has_been_bright |= high > 1
        is_dim = white == 255 and self.value_range is None and not self._has_been_bright
        if is_dim and not th.equal(colors, colors.round()):
            raise ValueError(
                f"{self.key!r} is declared up to 255, but its colours lie between 0 and 1. "
                "Set `value_range` to (0, 1) if 1 is white, and else to (0, 255)."
            )

    def to_planes(self, images: th.Tensor) -> th.Tensor:
        """From a batch in this layout to (batch, frames * channels, height, width)."""
        if not self.channels_first:
            images = images.permute((0, 3, 1, 2) if images.dim() == 4 else (0, 1, 4, 2, 3))
        return images.reshape(-1, self.channels, *images.shape[-2:])

    def from_planes(self, planes: th.Tensor) -> th.Tensor:
        """The inverse of :meth:`to_planes`. Height and width may have changed."""
        if len(self.space.shape) == 2:
            return planes[:, 0]
        stack = self.space.shape[:-3]
        images = planes.reshape(-1, *stack, self.channels // (stack[0] if stack else 1), *planes.shape[-2:])
        return images if self.channels_first else images.permute((0, 1, 3, 4, 2) if stack else (0, 2, 3, 1))


def _as_range(value: Any) -> ValueRange:
    try:
        black, white = np.array(value, float).tolist()
        if 0 < white - black < MAX_RANGE:
            return black, white
    except (TypeError, ValueError):
        pass
    raise ValueError(f"`value_range` must be two finite numbers, black and then a higher white, got {value!r}.")


def _named(space: spaces.Space, keys: Sequence[str] | None) -> list[str]:
    keys = [keys] if isinstance(keys, str) else list(keys or ())
    for key in keys:
        check_choice("observation key", key, space_entries(space))
    return keys


def find_image_keys(space: spaces.Space, image_keys: Sequence[str] | None = None) -> list[str]:
    """The given keys, checked, or else those of Boxes with two to four axes of which two are long enough."""
    if image_keys is not None:
        return _named(space, image_keys)
    shapes = {key: entry.shape for key, entry in space_entries(space).items() if isinstance(entry, spaces.Box)}
    return [key for key, shape in shapes.items() if len(shape) in (2, 3, 4) and sorted(shape)[-2] >= MIN_IMAGE_SIDE]


def image_shapes(
    space: spaces.Space,
    channels_first: bool | Mapping[str, bool] | None = None,
    frame_channels: int | Mapping[str, int] | None = None,
    image_keys: Sequence[str] | None = None,
    value_range: ValueRange | Mapping[str, ValueRange] | None = None,
    depth_keys: Sequence[str] | None = None,
    segmentation_keys: Sequence[str] | None = None,
    mask: Any = None,
) -> dict[str, ImageShape]:
    """Describe each image of a space, by the options of :class:`Layout`. If ``mask`` is a key, it is a segmentation."""
    named = dict.fromkeys(_named(space, depth_keys), DEPTH)
    if both := [key for key in _named(space, segmentation_keys) if key in named]:
        raise ValueError(f"{both[0]!r} is in both `depth_keys` and `segmentation_keys`.")
    named |= dict.fromkeys(_named(space, segmentation_keys), SEGMENTATION)
    keys = list(dict.fromkeys([*find_image_keys(space, image_keys), *named]))
    guessed = {kind for kind, given in [(DEPTH, depth_keys), (SEGMENTATION, segmentation_keys)] if given is None}
    # One value for several images is about those that turn out to be colour.
    own_channels, own_ranges = (
        _by_key(space, option, keys if len(keys) == 1 else []) for option in (frame_channels, value_range)
    )
    firsts, channels, ranges = (_by_key(space, option, keys) for option in (channels_first, frame_channels, value_range))

    shapes = {}
    for key in keys:
        shape = partial(ImageShape, space_entries(space)[key], firsts.get(key), key=key)
        axes = shape()
        if key not in channels and DEPTH in guessed and axes._frame_channels in (None, 4) and is_rgbd(key, axes.bounds()[1]):
            channels[key] = 4
        guess = COLOR if key in own_ranges else kind_by_name(key) or _kind_by_space(axes, channels.get(key))
        kind = named.get(key, SEGMENTATION if key == mask else guess if guess in guessed else COLOR)
        shapes[key] = shape(channels.get(key), kind, ranges.get(key)) if kind == COLOR else shape(own_channels.get(key), kind)
    return shapes


def _by_key(space: spaces.Space, option: Any, keys: Sequence[str]) -> dict[str, Any]:
    """An option that is a dict by key, or one value for all of ``keys``."""
    values = option if isinstance(option, Mapping) else dict.fromkeys(keys, option)
    return {key: values[key] for key in _named(space, list(values)) if values[key] is not None}


def _kind_by_space(shape: ImageShape, frame_channels: int | None) -> str:
    if frame_channels is None or shape.channels % as_count("frame_channels", frame_channels):
        frame_channels = shape.frame_channels(warn=False)
    return COLOR if frame_channels >= 3 else kind_by_values(shape.space.dtype, shape.space.low.min(), shape.space.high.max())


def move_together(shapes: Mapping[str, ImageShape]) -> bool:
    """Whether one movement must apply to all images. Depth and segmentations stay aligned with every camera that way."""
    return any(shape.kind != COLOR for shape in shapes.values())


def layout_options(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """From some arguments, such as an extractor's or ``locals()``, those of :class:`Layout` that are set."""
    return {key: value for key, value in (arguments or {}).items() if key in LAYOUT_OPTIONS and value is not None}


def check_layout(layout: Mapping[str, Any]) -> dict[str, Any]:
    """For a function that takes ``**layout``: those that are set, or the error that Python gives for another keyword."""
    if unknown := [key for key in layout if key not in LAYOUT_OPTIONS]:
        raise TypeError(f"Got an unexpected keyword argument {unknown[0]!r}.")
    return layout_options(layout)


def transposed_keys(space: spaces.Space) -> list[str]:
    """The images of a model's space whose channels SB3 has put first, wherever the env has them."""
    shapes: dict[str, Any] = {key: entry.shape for key, entry in space_entries(space).items() if is_image_space(entry)}
    return [key for key, shape in shapes.items() if shape[0] < min(shape[1:])]


def stated_layout(model: Any, layout: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """
    The user's options for a model's own space: its extractor's, then its ``observation_layout``, then ``layout``.

    The last two may describe the images as the env gives them, before SB3 transposes them.
    """
    told = check_layout(getattr(model, "observation_layout", {})) | check_layout(layout or {})
    if told.get("channels_first", True) is not True and (space := getattr(model, "observation_space", None)) is not None:
        firsts = _by_key(space, told["channels_first"], list(space_entries(space)))
        if transposed := transposed_keys(space):
            told["channels_first"] = firsts | dict.fromkeys(transposed, True)
    return layout_options(getattr(getattr(model, "policy", model), "features_extractor_kwargs", None)) | told


def model_layout(model: Any, layout: Mapping[str, Any] | None = None, env: Any = None) -> dict[str, Any]:
    """
    All that is known of a model's own space: the :func:`stated_layout`, and what the wrappers of its env tell.

    :param env: The env in which it acts, if that is not its training env
    """
    return with_frame_channels(stated_layout(model, layout), getattr(model, "env", None) if env is None else env)
