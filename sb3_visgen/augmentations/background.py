"""Replace the background of a scene."""

import os
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations.base import Augmentation, per_sample
from sb3_visgen.augmentations.textures import MAX_FRAME_SIDE, SIDE, read_textures
from sb3_visgen.checks import as_count, as_number
from sb3_visgen.devices import is_traced, to_device

_N_CANDIDATES, _N_SURFACES = 8, 3
N_SURFACE_DRAWS = 2 + _N_CANDIDATES
# Surfaces whose colours are this close, such as the tiles of a floor, count as one.
_ALIKE = 0.3
# A pixel is scenery if it has had one shade in that share of about so many training frames.
_STILL_SHARE, _MEMORY, _SAME_SHADE, _OBSERVED_ROWS = 0.85, 1024, 0.01, 16


def _shade(frames: th.Tensor) -> th.Tensor:
    """One number for each colour, which few other colours share."""
    first, *others = frames.detach().split(1, dim=2)
    shade = first.float().clone()
    for plane, weight in zip(others, (0.6, 0.35), strict=False):
        shade.add_(plane.float(), alpha=weight)
    return shade


class _Scenery:
    """
    For each pixel, its usual shade, and the share of recent training frames that had it.

    It changes only tensors, in place, so that compiled and captured passes go on learning.
    """

    def __init__(self, shades: th.Tensor) -> None:
        self._usual, self._agreement = shades[:1].clone(), th.zeros_like(shades[:1])
        self._n_observed = shades.new_zeros(())

    def fits(self, frames: th.Tensor) -> bool:
        return self._usual.shape[3:] == frames.shape[3:] and self._usual.device == frames.device

    def observe(self, shades: th.Tensor) -> None:
        self._n_observed.add_(len(shades)).clamp_(max=_MEMORY)
        agreement = ((shades - self._usual).abs() < _SAME_SHADE).float().mean(0, keepdim=True)
        self._agreement.lerp_(agreement, len(shades) / self._n_observed)
        self._usual.copy_(th.where((self._agreement < 0.3) & (agreement < 0.3), shades[-1:], self._usual))

    def still_shades(self) -> th.Tensor:
        """The usual shade of each pixel that hardly ever changes, and -1 elsewhere or while it has seen too little."""
        return th.where((self._agreement > _STILL_SHARE) & (self._n_observed >= _MEMORY), self._usual, -1.0)


def find_surfaces(frames: th.Tensor, draws: th.Tensor, min_share: float = 0.15) -> th.Tensor:
    """
    Mark the pixels whose colour is near one that covers much of the newest frame.

    :param frames: (batch, frames, colours, height, width) in [0, 1]
    :param draws: ``N_SURFACE_DRAWS`` for each sample. They choose what is near, and the pixels whose colours are tried.
    :param min_share: How much of the frame a surface covers at least
    :return: 1 on a surface and 0 elsewhere, as (batch, frames, 1, height, width)
    """
    n_colors, height, width = frames.shape[2:]
    radius = (0.12 + 0.18 * draws[:, :1, None]).square() * n_colors / 3
    grid = frames[:, -1, :, :: max(height // 16, 1), :: max(width // 16, 1)].flatten(2).mT.float()
    places = (draws[:, 2:, None] * grid.shape[1]).long()
    candidates = grid.gather(1, places.expand(-1, -1, n_colors))
    near = ((candidates[:, :, None] - grid[:, None]).square().sum(3) < radius).float()
    large = (near.mean(2) > min_share).float()
    first = large.argmax(1)[:, None, None]
    found, color = near.gather(1, first.expand(-1, 1, near.shape[2])), candidates.gather(1, first.expand(-1, 1, n_colors))
    # Two surfaces of unlike colour whose border moves, as a road's does, are never both taken: that would hide the border.
    elsewhere = th.stack([((color - grid.roll(k, 0)).square().sum(2)[:, None] < radius).float() for k in (1, 2, 3)]).amax(0)
    is_still = ((near * elsewhere).sum(2) < 0.05 * near.sum(2)) & (len(frames) > 3)
    may_join = large * (is_still | ((candidates - color).square().sum(2) < _ALIKE**2 * n_colors / 3)) * (draws[:, 1:2] > 0.15)
    chosen = [th.where(large.amax(1)[:, None, None] > 0, color, 9.0)]
    for _ in range(_N_SURFACES - 1):
        gain, best = ((near * (1 - found)).sum(2) * may_join).max(1, keepdim=True)
        found = th.maximum(found, near.gather(1, best[..., None].expand_as(found)))
        chosen.append(th.where(gain[..., None] > 0, candidates.gather(1, best[..., None].expand_as(color)), 9.0))
    # |x - c|² < r² for any c. Sums of whole planes are several times faster than a product of matrices.
    planes, margins = frames.detach().float().unbind(2), []
    for color in chosen:
        first, *others = 2 * color.movedim(2, 0)[..., None, None]
        margins.append((planes[0] * first).add_((radius - color.square().sum(2, keepdim=True))[..., None]))
        for plane, value in zip(planes[1:], others, strict=True):
            margins[-1].addcmul_(plane, value)
    margin = reduce(th.maximum, margins)
    for plane in planes:
        margin.addcmul_(plane, plane, value=-1)
    return margin.to(frames.dtype).sign_().relu_()[:, :, None]


class Background(Augmentation):
    """
    Replace the background by a texture that drifts from frame to frame. Half the time, some of it shows through.

    :param folder: Photos and videos at any depth. By default, generated polygons, clouds, patches and clutter.
    :param mask: Where the background is. By default it is the large surfaces of one colour in each sample, and on most
        samples also the pixels that hardly ever change in training. A key names a segmentation in the observation or,
        for ``robustify``, in ``info``. A function makes one from frames in [0, 1] of shape (batch, colours, height, width).
    :param background_ids: The values of that segmentation which mean background
    :param min_share: How much of a frame a surface must cover to be found
    :param max_images: At most this many textures, a fixed random choice, are kept in memory
    :param p: Probability that a sample is changed
    :param frame_channels: See :class:`Augmentation`
    :param rng: See :class:`Augmentation`
    """

    n_draws = 10 + N_SURFACE_DRAWS
    _scenery: _Scenery | None = None

    def __init__(
        self,
        folder: str | os.PathLike | None = None,
        mask: str | Callable[[th.Tensor], th.Tensor] | None = None,
        background_ids: Sequence[int] = (0,),
        min_share: float = 0.15,
        max_images: int = 4096,
        p: float = 1.0,
        frame_channels: int = 3,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.folder = None if folder is None else os.fspath(folder)
        self.mask = mask
        self.background_ids = [as_count("background_ids", value, minimum=-1) for value in background_ids]
        self.min_share = as_number("min_share", min_share, high=1.0)
        self.max_images = as_count("max_images", max_images)
        self._read = th.compiler.assume_constant_result(read_textures)  # Not a decorator, which would import the compiler.

    def prepare(self) -> None:
        if self.folder is not None:
            self._read(self.folder, self.max_images, SIDE, th.device("cpu"))

    def observe(self, images: th.Tensor) -> None:
        if self.mask is not None:
            return
        shades = _shade(images[:_OBSERVED_ROWS].detach().unflatten(1, (-1, self.frame_channels))[:, -1:, : self.n_colors])
        if self._scenery is None or not self._scenery.fits(shades):
            self._scenery = _Scenery(shades)
        self._scenery.observe(shades)

    def is_background(self, segmentation: th.Tensor) -> th.Tensor:
        return th.stack([segmentation == value for value in self.background_ids]).any(0)

    def find(self, images: th.Tensor, draws: th.Tensor) -> th.Tensor:
        """:return: 1 where ``forward(images, draws)`` may replace a pixel, as (batch, frames, 1, height, width)"""
        frames = images.unflatten(1, (-1, self.frame_channels))
        if isinstance(self.mask, str):
            return frames[:, :, -1:]  # Whoever knows the observation has put it there, where it moves with the pixels.
        colors = frames[:, :, : self.n_colors]
        if self.mask is None:
            draws = draws[:, -N_SURFACE_DRAWS - 1 :].to(images.device)
            surfaces = find_surfaces(colors, draws[:, 1:], self.min_share)
            if self._scenery is None or not self._scenery.fits(colors):
                return surfaces
            usual = self._scenery.still_shades()
            is_scenery = (_shade(colors).sub_(usual).abs_().neg_().add_(_SAME_SHADE * per_sample(draws[:, 0] < 0.6))).sign_()
            return th.maximum(surfaces, is_scenery.to(surfaces.dtype))
        segmentation = th.as_tensor(self.mask(colors.flatten(0, 1).float()), device=images.device)
        if segmentation.numel() != colors[:, :, 0].numel():
            raise ValueError(
                f"`mask` must give one value for each pixel of each frame, got shape {tuple(segmentation.shape)}."
            )
        return self.is_background(segmentation).reshape(colors[:, :, :1].shape).to(images.dtype)

    def _change(self, images: th.Tensor, draws: th.Tensor) -> th.Tensor:
        draws = to_device(draws, images.device)
        opacity = per_sample((0.3 + 1.4 * draws[:, 0]).clamp(max=1)).to(images.dtype)
        weights = self.find(images, draws) * opacity
        return self._on_colors(
            images, lambda colors: th.addcmul(colors, self._textures(colors, draws[:, 1:]) - colors, weights).clamp(0, 1)
        )

    def _textures(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        n_frames, n_colors, height, width = x.shape[1:]
        if (longest := max(height, width)) > MAX_FRAME_SIDE:
            height, width = max(height * MAX_FRAME_SIDE // longest, 1), max(width * MAX_FRAME_SIDE // longest, 1)
        side = max(height, width) * 3 // 2
        bank = self._read(self.folder, self.max_images, side, x.device)
        times, places = th.arange(n_frames, device=x.device) * side * 0.08 * draws[:, 1:2].square(), []
        for axis, room in enumerate((side - height + 1, side - width + 1)):
            place = draws[:, 2 + axis, None] * room + (2 * draws[:, 4 + axis, None] - 1) * times
            places.append(place.long().clamp(0, room - 1))
        windows = bank[:, :n_colors].unfold(2, height, 1).unfold(3, width, 1)
        image, (top, left) = (draws[:, :1] * len(bank)).long(), places
        if x.is_cpu and not is_traced(x.device):  # NumPy copies whole rows, which is several times faster.
            textures = th.from_numpy(windows.numpy()[image.numpy(), :, top.numpy(), left.numpy()]).to(x.dtype)
        else:
            textures = windows[image, :, top, left].to(x.dtype)
        if longest > MAX_FRAME_SIDE:
            textures = F.interpolate(textures.flatten(0, 1), x.shape[3:], mode="bilinear").unflatten(0, (-1, n_frames))
        # Each is also used as its negative, and darker.
        gain, inverted = per_sample((0.4 + 1.2 * draws[:, 6]).clamp(max=1)), per_sample(draws[:, 7] < 0.3)
        return textures.mul_(th.where(inverted, -gain, gain).to(x.dtype) / 255).add_((gain * inverted).to(x.dtype))
