"""Find the large surfaces of one colour in a frame, such as a wall, a floor or the sky."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch as th

_N_CANDIDATES, _N_SURFACES = 8, 3
N_SURFACE_DRAWS = 2 + _N_CANDIDATES
# Colours are compared on a grid of about so many pixels a side.
_GRID_SIDE = 16
# A search draws how far a colour may be from its surface's, from the first of these up to their sum.
LEAST_RADIUS, _RADIUS_RANGE = 0.12, 0.18
# Surfaces whose colours are this close, such as the tiles of a floor, count as one.
_ALIKE = 0.3
# A border is still if, in so many other samples, the first surface covers less than that share of the one beside it.
_N_COMPARED, _MAX_OVERLAP = 3, 0.05
# The largest surfaces are told apart at this distance of their colours, and each adds at least that share of the frame.
_PLAIN_RADIUS, _LEAST_SHARE = 0.085, 0.07
# Far from every colour in [0, 1]
_NO_COLOR = 9.0


class SurfaceSearch(NamedTuple):
    radius: th.Tensor  # How far a colour may be from its surface's, as (batch, 1, 1)
    takes_several: th.Tensor  # Whether more than one surface may be taken, as (batch, 1)
    places: th.Tensor  # The pixels whose colours are the candidates, from 0 to 1, as (batch, candidates)


def surface_search(draws: th.Tensor) -> SurfaceSearch:
    """From ``N_SURFACE_DRAWS`` for each sample."""
    radius, several, places = draws.split([1, 1, _N_CANDIDATES], dim=1)
    return SurfaceSearch(LEAST_RADIUS + _RADIUS_RANGE * radius[:, None], takes_several=several > 0.15, places=places)


def find_surfaces(frames: th.Tensor, search: SurfaceSearch, min_share: float) -> th.Tensor:
    """
    Mark the pixels whose colour is near one that covers much of the newest frame.

    :param frames: (batch, frames, colours, height, width) in [0, 1]
    :param search: The random choices
    :param min_share: How much of the frame a surface covers at least
    :return: 1 on a surface and 0 elsewhere, as (batch, frames, 1, height, width)
    """
    squared_radius = search.radius.square() * frames.shape[2] / 3
    colors = _surface_colors(_grid(frames), search, squared_radius, min_share)
    return _mark_near(frames, colors, squared_radius)


def largest_surfaces(frames: th.Tensor, places: th.Tensor, n: int) -> th.Tensor:
    """
    The colours that cover the most of the newest frame, as (batch, n, colours). One that adds little is far from all.

    :param places: As in :class:`SurfaceSearch`
    """
    grid = _grid(frames)
    candidates = _pick(grid, (places * grid.shape[1]).long())
    covers = _covered(candidates, grid, grid.new_full((), _PLAIN_RADIUS**2 * grid.shape[2] / 3))
    colors = []
    for _ in range(n):
        share, best = covers.mean(2).max(1, keepdim=True)
        colors.append(th.where(share[..., None] > _LEAST_SHARE, _pick(candidates, best), _NO_COLOR))
        covers = covers * (1 - _pick(covers, best))
    return th.cat(colors, dim=1)


def _grid(frames: th.Tensor) -> th.Tensor:
    """Some pixels of the newest frame, as (batch, pixels, colours)."""
    row_step, column_step = (max(length // _GRID_SIDE, 1) for length in frames.shape[3:])
    return frames[:, -1, :, ::row_step, ::column_step].flatten(2).mT.float()


def _pick(values: th.Tensor, index: th.Tensor) -> th.Tensor:
    """Of (batch, items, n), each sample's items at ``index``, which is (batch, picked)."""
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[2]))


def _covered(colors: th.Tensor, grid: th.Tensor, squared_radius: th.Tensor) -> th.Tensor:
    """1 at the pixels of the grid that are near each colour, as (batch, colours, pixels). Floats sum faster than booleans."""
    return ((colors[:, :, None] - grid[:, None]).square().sum(3) < squared_radius).float()


def _surface_colors(grid: th.Tensor, search: SurfaceSearch, squared_radius: th.Tensor, min_share: float) -> list[th.Tensor]:
    """
    Take the first large candidate, and then those that add the most pixels to it.

    :param grid: (batch, pixels, colours)
    :return: ``_N_SURFACES`` colours as (batch, 1, colours), with ``_NO_COLOR`` where a sample has fewer surfaces
    """
    candidates = _pick(grid, (search.places * grid.shape[1]).long())
    covers = _covered(candidates, grid, squared_radius)
    is_large = covers.mean(2) > min_share
    first = is_large.float().argmax(1, keepdim=True)
    first_color, found = _pick(candidates, first), _pick(covers, first)

    # Two surfaces of unlike colour whose border moves, as a road's does, are never both taken: that would hide the border.
    is_alike = (candidates - first_color).square().sum(2) < _ALIKE**2 * grid.shape[2] / 3
    can_compare = len(grid) > _N_COMPARED  # No branch, so that a traced pass is the same for any batch size.
    is_still = _has_still_border(covers, first_color, grid, squared_radius) & can_compare
    may_join = is_large & (is_alike | is_still) & search.takes_several

    colors = [th.where(is_large.any(1)[:, None, None], first_color, _NO_COLOR)]
    for _ in range(_N_SURFACES - 1):
        n_new_pixels = (covers * (1 - found)).sum(2)
        gain, best = th.where(may_join, n_new_pixels, 0.0).max(1, keepdim=True)
        found = th.maximum(found, _pick(covers, best))
        colors.append(th.where(gain[..., None] > 0, _pick(candidates, best), _NO_COLOR))
    return colors


def _has_still_border(covers: th.Tensor, first_color: th.Tensor, grid: th.Tensor, squared_radius: th.Tensor) -> th.Tensor:
    """For each candidate, whether the first surface keeps out of its pixels in other samples too."""
    in_others = [_covered(first_color, grid.roll(1 + other, 0), squared_radius) for other in range(_N_COMPARED)]
    overlap = covers * th.stack(in_others).amax(0)
    return overlap.sum(2) < _MAX_OVERLAP * covers.sum(2)


def _mark_near(frames: th.Tensor, colors: Sequence[th.Tensor], squared_radius: th.Tensor) -> th.Tensor:
    """
    1 at each pixel x that is within the radius r of any colour c, which is where 2 x·c + r² - |c|² - |x|² is positive.

    Sums of whole planes, in place, are several times faster than distances or a product of matrices.
    """
    planes = frames.detach().float().unbind(2)
    margins = []
    for color in colors:
        weights = (2 * color)[..., None, None].unbind(2)
        constant = squared_radius - color.square().sum(2, keepdim=True)
        margin = (planes[0] * weights[0]).add_(constant[..., None])
        for plane, weight in zip(planes[1:], weights[1:], strict=True):
            margin.addcmul_(plane, weight)
        margins.append(margin)
    margin = reduce(th.maximum, margins)
    for plane in planes:
        margin.addcmul_(plane, plane, value=-1)
    return margin.to(frames.dtype).sign_().relu_()[:, :, None]
