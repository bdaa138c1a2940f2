"""Repair each frame of one image before a policy sees it."""

from collections.abc import Callable
from typing import Any

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_visgen.augmentations.base import as_frames
from sb3_visgen.devices import is_exported, is_traced
from sb3_visgen.migrations.front_ends import upgrade_repair, upgrade_weights
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.robust.alignment import FrameAlignment
from sb3_visgen.robust.blur_check import BlurCheck
from sb3_visgen.robust.color_fit import fit_colors
from sb3_visgen.robust.first_painter import FirstPainter
from sb3_visgen.robust.painter import EdgePainter, Painter
from sb3_visgen.robust.sharpener import Sharpener, added_sharpness

# The painter of each version of the network. From the third on, a sharpener comes before it, and from the
# fourth on, a check of blurred frames and a fit of the colours follow. In the fifth, the alignment sees edges too.
_PAINTERS: dict[int, type[FirstPainter | Painter]] = {1: FirstPainter, 2: Painter, 3: Painter, 4: EdgePainter, 5: EdgePainter}
REPAIR_VERSION = max(_PAINTERS)
_PATCHES_PER_SIDE = 8
# Curves of the colours stand in for a repair if their pixels and patches differ from it by less than the first two, and
# their patches by less than that share of what it changes.
_FIT_PIXELS, _FIT_PATCHES, _FIT_SHARE = 0.024, 0.012, 0.25


class FrameRepair(nn.Module):
    """
    For each pixel of a frame, keeps its colour or paints the one that the training env would have shown.

    :param shape: The image
    :param scaled: Whether it has been through SB3's preprocessing
    :param align: Also undo a turn, shift or zoom of the camera, before the repair
    :param keep_familiar: Leave a frame as it is if the repair would change it by less than ``familiar_change``.
    :param version: Of its network
    """

    familiar_change: th.Tensor | None
    unfamiliar_limits: th.Tensor | None
    # The weights' versions, the frames and the repaired frames of the last stack that it has acted on
    _last: tuple[list[int], th.Tensor, th.Tensor] | None = None

    def __init__(
        self, shape: ImageSpec, scaled: bool, align: bool = False, keep_familiar: bool = False, version: int = REPAIR_VERSION
    ) -> None:
        super().__init__()
        shape.warn_if_ambiguous()
        self.shape, self.frame_channels = shape, shape.frame_channels
        self._n_frames, self._size = shape.n_frames, (shape.height, shape.width)
        self.n_colors = n = shape.n_colors
        self.low, self.high = shape.color_range(scaled) if shape.black_and_white() else (0.0, 1.0)
        self.painter = _PAINTERS[version](n, *self._size)
        self.sharpener = Sharpener(*self._size) if version >= 3 else nn.Identity()
        self.blur_check = BlurCheck(*self._size) if version >= 4 else None
        self.alignment = FrameAlignment(n, *self._size, sees_edges=version >= 5) if align else None
        self.register_buffer("familiar_change", th.zeros(3) if keep_familiar else None)
        self.register_buffer("unfamiliar_limits", th.zeros(4) if keep_familiar else None)

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                module.reset_parameters()
        if self.alignment is not None:
            self.alignment.reset_parameters()

    def colors(self, images: th.Tensor) -> th.Tensor:
        """Those of each frame, in [0, 1], as (batch, frames, colours, height, width)."""
        colors = self._frames(images)[:, :, : self.n_colors]
        return colors if (self.low, self.high) == (0, 1) else (colors - self.low) / (self.high - self.low)

    def with_colors(self, images: th.Tensor, colors: th.Tensor, pose: th.Tensor | None = None) -> th.Tensor:
        """The inverse of :meth:`colors`. Any other channels of the images are moved back from ``pose``."""
        frames = colors if (self.low, self.high) == (0, 1) else colors * (self.high - self.low) + self.low
        if self.frame_channels > self.n_colors:
            others = self._frames(images)[:, :, self.n_colors :]
            frames = th.cat([frames, self.moved_back(others, pose, "nearest")], dim=2)
        return self.shape.from_planes(frames.flatten(1, 2))

    def pose(self, colors: th.Tensor) -> th.Tensor | None:
        """One for the whole stack, as an error that varied would look like motion. None if it does not align."""
        if self.alignment is None:
            return None
        pose = self.alignment(colors[:, -1])[-1]
        return pose if self.familiar_change is None else self.alignment.settled(pose)

    def moved_back(self, frames: th.Tensor, pose: th.Tensor | None, mode: str = "bilinear") -> th.Tensor:
        if self.alignment is None or pose is None:
            return frames
        return as_frames(self.alignment.undo(frames.flatten(1, 2), pose, mode), frames.shape[2])

    def repair(self, colors: th.Tensor) -> th.Tensor:
        """The network itself, on each frame of a stack. Its result may leave [0, 1]."""
        frames = self.sharpener(colors.reshape(-1, self.n_colors, *self._size))
        if th.is_autocast_enabled(frames.device.type):  # Autocast covers the layers, but not the mixing of their results.
            frames = frames.to(th.get_autocast_dtype(frames.device.type))
        return self.painter(frames).reshape(-1, *colors.shape[1:])  # `unflatten` would fix the batch size in ONNX.

    def repaired(self, colors: th.Tensor) -> th.Tensor:
        """The frames after alignment and repair, however familiar they are."""
        return self._checked_repair(self.moved_back(colors, self.pose(colors))).clamp(0, 1)

    def on_repair(self, colors: th.Tensor, repaired: th.Tensor) -> None:
        """Each call of the module passes here with its frames and what :meth:`repaired` gives, for an export to overhear."""

    def change(self, images: th.Tensor) -> th.Tensor:
        """The :func:`_change` that the repair would make to each stack."""
        colors = self.colors(images)
        return _change(colors, self.repaired(colors))

    def forward(self, images: th.Tensor) -> th.Tensor:
        colors = self.colors(images)
        pose = self.pose(colors)
        aligned = self.moved_back(colors, pose)
        repaired = self._repair_new(aligned).clamp(0, 1)
        self.on_repair(colors, repaired)
        if self.familiar_change is None:
            return self.with_colors(images, repaired, pose)
        change = _change(colors, repaired)
        is_familiar = (change - self.familiar_change).amax(1) < 0
        if _may_branch(images) and is_familiar.all():
            return images
        if self.blur_check is not None:
            repaired = _fitted_if_enough(aligned, repaired, change, self.familiar_change)
        return _choose(is_familiar, images, self.with_colors(images, repaired, pose))

    def _checked_repair(self, colors: th.Tensor) -> th.Tensor:
        repaired = self.repair(colors)
        return repaired if self.blur_check is None else _on_frames(self.blur_check, colors, repaired)

    def _repair_new(self, colors: th.Tensor) -> th.Tensor:
        """When an agent acts, all frames of a stack but the newest have been repaired in the step before."""
        if self._n_frames == 1 or not _may_branch(colors):
            return self._checked_repair(colors)
        versions = [weights._version for weights in self.parameters()]
        last_versions, last_colors, last_repaired = self._last or ([], colors, colors)
        if versions == last_versions and th.equal(colors[:, :-1], last_colors[:, 1:]):
            repaired = th.cat([last_repaired[:, 1:], self._checked_repair(colors[:, -1:])], dim=1)
        else:
            repaired = self._checked_repair(colors)
        self._last = versions, colors.clone(), repaired
        return repaired

    def _frames(self, images: th.Tensor) -> th.Tensor:
        return self.shape.to_planes(images).reshape(-1, self._n_frames, self.frame_channels, *self._size)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        upgrade_weights(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_last"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_repair(state))


def _may_branch(x: th.Tensor) -> bool:
    """Whether work can be skipped for its values: no graph is being recorded, and reading them waits for no GPU."""
    return x.is_cpu and not (th.is_grad_enabled() or is_exported() or is_traced(x.device))


def _on_frames(function: Callable[[th.Tensor, th.Tensor], th.Tensor], colors: th.Tensor, repaired: th.Tensor) -> th.Tensor:
    """Apply to stacks what takes single frames."""
    return function(colors.flatten(0, 1), repaired.flatten(0, 1)).reshape(-1, *colors.shape[1:])


def _choose(is_first: th.Tensor, first: th.Tensor, second: th.Tensor) -> th.Tensor:
    return th.where(is_first.reshape(-1, *[1] * (first.dim() - 1)), first, second)


def _fitted_if_enough(colors: th.Tensor, repaired: th.Tensor, change: th.Tensor, familiar: th.Tensor) -> th.Tensor:
    """In place of the repair, a curve of each colour if that does nearly the same. The last two are of :func:`_change`."""
    fitted = _on_frames(fit_colors, colors, repaired)
    pixels, patches, sharpness = _change(fitted, repaired).unbind(1)
    is_close = (pixels < _FIT_PIXELS) & (patches < (_FIT_SHARE * change[:, 1]).clamp(max=_FIT_PATCHES))
    return _choose(is_close & (sharpness < familiar[2]), fitted, repaired)


def _change(colors: th.Tensor, repaired: th.Tensor) -> th.Tensor:
    """
    The root mean square difference of the pixels, that of patches, and the sharpness that has been added, as (batch, 3).

    The repair smooths a fine pattern even in a known frame. That would hide a new colour or a blur in the first measure.
    But it cancels within a patch, and adds no sharpness. A stack has the measures of its worst frame.
    """
    colors, repaired, n_frames = colors.flatten(0, 1), repaired.flatten(0, 1), colors.shape[1]
    pixels = repaired - colors
    patches = F.avg_pool2d(pixels, max(int(min(colors.shape[-2:])) // _PATCHES_PER_SIDE, 1))
    differences = (x.square().mean((1, 2, 3)).sqrt() for x in (pixels, patches))
    measures = th.stack([*differences, added_sharpness(colors, repaired)], dim=1)
    return measures.reshape(-1, n_frames, 3).amax(1)
