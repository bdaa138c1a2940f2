"""What all augmentations share."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch as th
from torch import nn

from sb3_visgen.checks import as_number, check_choice
from sb3_visgen.devices import is_traced, to_device
from sb3_visgen.migrations.objects import load_augmentation
from sb3_visgen.observations.image import color_channels
from sb3_visgen.randomness import default_rng, uniform


class Setting(NamedTuple):
    """
    What an augmentation takes from the place where it is used.

    :param frame_channels: Of the images there. An augmentation that was given another number than the default keeps it.
    :param rng: Source of all random draws
    :param repeatable: Whether a row's draws must give the same change in any batch
    :param key: That of the image in the observation
    """

    frame_channels: int
    rng: np.random.Generator
    repeatable: bool = False
    key: str = ""


class Augmentation(nn.Module):
    """
    Base class of augmentations. In training mode it changes each sample at random, and in eval mode most leave it as it is.

    A change takes two steps. :meth:`parameters_from` turns ``n_draws`` U(0, 1) values for each sample into parameters,
    and :meth:`transform` applies those and draws nothing. A subclass sets ``n_draws`` and overrides the second or both.

    It sets ``geometric`` if it only moves pixels, and then gets all channels, in any dtype and range. Depth and
    segmentations go through those alone, with ``keeps_values`` set, as a blend of two distances or two ids means nothing.

    :param p: Probability that a sample is changed
    :param frame_channels: Channels of one frame: 1 (grey), 3 (RGB) or 4 (RGB-D, whose depth only moves)
    :param rng: Source of all random draws. By default, a private generator seeded from torch's.
    """

    geometric = False
    keeps_values = False
    n_draws = 0

    def __init__(self, p: float = 1.0, frame_channels: int = 3, rng: np.random.Generator | None = None) -> None:
        super().__init__()
        check_choice("frame_channels", frame_channels, (1, 3, 4))
        self.p = as_number("p", p, high=1.0)
        self.frame_channels = frame_channels
        self.rng = default_rng(rng)

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Any:
        """
        Decide how each sample changes.

        :param draws: U(0, 1) values of shape (batch, ``n_draws``)
        :param x: The batch that :meth:`transform` will get, for its shape and dtype
        :return: Its parameters, best as a ``NamedTuple`` of tensors. By default, the draws themselves.
        """
        return draws

    def transform(self, x: th.Tensor, parameters: Any, /) -> th.Tensor:
        """
        Change a batch. Every subclass overrides this.

        :param x: Colours in [0, 1] as (batch, frames, 1 or 3, height, width), or if geometric the images. Do not write to it.
        :param parameters: The result of :meth:`parameters_from`
        :return: The changed ``x``
        """
        raise NotImplementedError(f"{type(self).__name__} must override `transform`.")

    def transform_mask(self, mask: th.Tensor, parameters: Any, /) -> th.Tensor:
        """:return: A mask of shape (batch, planes, height, width), moved as a geometric :meth:`transform` moves its image"""
        return self.transform(mask, parameters)

    def observe(self, images: th.Tensor) -> None:
        """Learn from a batch of training images, before any augmentation changes it."""

    def evaluate(self, images: th.Tensor) -> th.Tensor:
        """:return: What an agent sees of ``images`` when it acts"""
        return images

    def prepare(self) -> None:
        """Read any files, so that a missing one is found before training does any work."""

    def sample(self, n: int) -> th.Tensor:
        """:return: Draws for ``n`` samples. Pass them to ``forward`` to repeat the same change."""
        return uniform(self.rng, (n, 1 + self.n_draws), th.device("cpu"))

    def forward(self, images: th.Tensor, draws: th.Tensor | None = None, mask: th.Tensor | None = None) -> th.Tensor:
        """
        :param images: Of shape (batch, frames * channels, height, width)
        :param draws: From :meth:`sample`. By default, new ones.
        :param mask: 1 on the background and 0 elsewhere, as (batch, 1 or frames, height, width). A :class:`Background`
            whose ``mask`` is a key needs it.
        :return: The changed images
        """
        if images.dim() != 4 or (not self.geometric and images.shape[1] % self.frame_channels):
            raise ValueError(
                f"Expected (batch, a multiple of {self.frame_channels} channels, height, width), got {tuple(images.shape)}. "
                "Check `frame_channels`."
            )
        if not (self.geometric or images.is_floating_point()):
            raise ValueError(f"{type(self).__name__} takes floats in [0, 1], got {images.dtype}.")
        if draws is None:
            if not self.training:
                return self.evaluate(images)
            draws = uniform(self.rng, (len(images), 1 + self.n_draws), images.device)
        if self.p == 1:
            return self._change(images, draws[:, 1:], mask)
        return change_rows(draws[:, 0] < self.p, self._change, (images, draws[:, 1:], mask), self.evaluate(images))

    def _change(self, images: th.Tensor, draws: th.Tensor, mask: th.Tensor | None) -> th.Tensor:
        draws = to_device(draws, images.device)
        if self.geometric:
            return self.transform(images, self.parameters_from(draws, images))
        return self._on_colors(images, lambda x: self.transform(x, self.parameters_from(draws, x)))

    def move_mask(self, mask: th.Tensor, draws: th.Tensor) -> th.Tensor:
        """:return: The mask that fits the result of ``forward`` for the same draws"""
        if not moves_pixels(self):
            return mask
        if self.p == 1:
            return self._move_mask(mask, draws[:, 1:])
        return change_rows(draws[:, 0] < self.p, self._move_mask, (mask, draws[:, 1:]), self._evaluate_mask(mask))

    def _move_mask(self, mask: th.Tensor, draws: th.Tensor) -> th.Tensor:
        if not self.geometric:
            return mask
        return self.transform_mask(mask, self.parameters_from(to_device(draws, mask.device), mask))

    def _evaluate_mask(self, mask: th.Tensor) -> th.Tensor:
        return self.evaluate(mask) if self.geometric else mask

    def _copy_for(self, setting: Setting) -> "Augmentation":
        """A copy that follows the setting, as do all augmentations inside it. It calls no constructor of a subclass."""
        duplicate = copy.deepcopy(self).train().requires_grad_(False)
        for part in parts_of([duplicate]):
            part._adopt(setting)
        return duplicate

    def _adopt(self, setting: Setting) -> None:
        """The last part of making a copy for a setting."""
        self.rng = setting.rng
        if self.frame_channels == 3:
            self.frame_channels = setting.frame_channels

    def _copy_geometry(self, keeps_values: bool) -> "Augmentation":
        """A copy that moves pixels as this does for the same draws, and changes no colour."""
        if not self.geometric:
            return _Skipped(self)
        duplicate = copy.deepcopy(self, {id(self.rng): self.rng})
        duplicate.keeps_values = keeps_values
        return duplicate

    @property
    def n_colors(self) -> int:
        """A frame's further channels, such as depth, only move."""
        return color_channels(self.frame_channels)

    def _on_colors(self, images: th.Tensor, change: Callable[[th.Tensor], th.Tensor]) -> th.Tensor:
        frames, n = as_frames(images, self.frame_channels), self.n_colors
        colors = change(frames[:, :, :n]).to(images.dtype)
        return (th.cat([colors, frames[:, :, n:]], dim=2) if self.frame_channels > n else colors).flatten(1, 2)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A pickle of its own, so that a model still loads where the user's code cannot be imported.
        changes_acting = type(self).evaluate is not Augmentation.evaluate
        return _unpickle, (cloudpickle.dumps((type(self), self.__getstate__())), type(self).__name__, changes_acting)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Augmentation":
        memo[id(self)] = duplicate = object.__new__(type(self))
        duplicate.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return duplicate


class _Skipped(Augmentation):
    """Holds the place of a colour change, so that the parts around it keep their draws."""

    geometric = True

    def __init__(self, change: Augmentation) -> None:
        super().__init__(rng=change.rng)
        self.n_draws = change.n_draws

    def forward(self, images: th.Tensor, draws: th.Tensor | None = None, mask: th.Tensor | None = None) -> th.Tensor:
        return images


class Unavailable(Augmentation):
    """Stands in for an augmentation whose code is absent. Its agent can act and be saved again, but cannot train."""

    geometric = True

    def __init__(self, name: str, error: Exception, pickled: bytes = b"") -> None:
        super().__init__(rng=np.random.default_rng(0))
        self.name, self.pickled = name, pickled
        self.problem = f"The augmentation {name} is needed for training, but cannot be imported: {error}"

    def prepare(self, *_: Any, **__: Any) -> Any:
        raise ImportError(self.problem)

    transform = prepare

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (_unpickle, (self.pickled, self.name, False)) if self.pickled else super().__reduce_ex__(protocol)


def _unpickle(pickled: bytes, name: str, changes_acting: bool) -> Augmentation:
    """Saved models refer to this function by its name."""
    try:
        kind, state = load_augmentation(pickled)
    except (ImportError, AttributeError) as error:
        if changes_acting:
            raise ImportError(f"This agent acts through the augmentation {name}, which cannot be imported: {error}") from error
        return Unavailable(name, error, pickled)
    augmentation = object.__new__(kind)
    augmentation.__setstate__(state)
    return augmentation


def parts_of(steps: Sequence[nn.Module]) -> list[Augmentation]:
    """The steps, and all augmentations inside them."""
    return [module for step in steps for module in step.modules() if isinstance(module, Augmentation)]


def moves_pixels(step: Augmentation) -> bool:
    return any(part.geometric for part in parts_of([step]))


def change_rows(
    chosen: th.Tensor, change: Callable[..., th.Tensor], inputs: Sequence[th.Tensor | None], others: th.Tensor
) -> th.Tensor:
    """``change(*inputs)`` in the chosen rows, and ``others`` in the rest. Only a traced pass changes all rows."""
    if is_traced(others.device):
        return th.where(chosen[:, None, None, None], change(*inputs), others)
    rows = chosen.nonzero()[:, 0]
    if not len(rows):
        return others
    index = to_device(rows, others.device)
    indices = {rows.device: rows, index.device: index}  # Draws are on the host, wherever the images are.
    changed = change(*(None if x is None else x.index_select(0, indices[x.device]) for x in inputs))
    if not others.is_cpu:
        return others.index_copy(0, index, changed.to(others.dtype))
    # On the CPU, `index_select` and `stack` copy whole rows at once, which indexing does not.
    changed_rows = iter(changed)
    return th.stack([next(changed_rows) if is_chosen else row for is_chosen, row in zip(chosen.tolist(), others, strict=True)])


def as_frames(planes: th.Tensor, frame_channels: int) -> th.Tensor:
    """To (batch, frames, channels, height, width). ``unflatten`` would fix the batch size in ONNX."""
    return planes.reshape(-1, planes.shape[1] // frame_channels, frame_channels, *planes.shape[2:])


def per_sample(values: th.Tensor) -> th.Tensor:
    """Shape one number per sample to broadcast over frames."""
    return values.view(-1, 1, 1, 1, 1)


def signed(draws: th.Tensor) -> th.Tensor:
    """Turn U(0, 1) numbers into U(-1, 1) ones."""
    return 2 * draws - 1
