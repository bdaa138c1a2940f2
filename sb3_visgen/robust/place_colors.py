"""
Find the colours that the task's objects have in footage of a place.

All frames here are in [0, 1], as (frames, colours, height, width).
"""

from typing import NamedTuple

import torch as th

from sb3_visgen.augmentations.color_cells import cell_centres, cells_of, n_cells, shade

# Each pixel is compared with the same one of so many frames. Colours within that distance are alike.
_N_COMPARED, _ALIKE = 24, 0.12
# A pixel moves if less than this share of the frames are alike there.
MOVING = 0.5
# A colour of the task's objects belongs to the place if it covers this much more of the footage than of training.
_MORE_IN_PLACE = 0.03
# A colour that stands still on this much of the picture is that of a surface.
_SURFACE_SHARE = 0.03
# A colour is lacking if it has less than this share of its pixels in the other frames.
_LACKING_SHARE = 0.15
# Rarer colours are those of stray pixels.
_LEAST_SHARE = 1e-4
# A lacking colour takes a new one that is within about this squared distance of being the nearest.
_NEARNESS = 0.05
# Colours within this distance of one that is taken are other sides of the same object.
_SAME_OBJECT = 0.4
# Added to the squared distance of a colour that covers far too little to be the object, so that any other one wins
_SPECK_DISTANCE = 10.0
_N_RECOLORINGS = 32
# Another colour of an object is looked for while more than this share of the frames show none of those found so far.
_LEAST_FRAMES = 0.1


def usualness(frames: th.Tensor) -> th.Tensor:
    """For each pixel, the share of frames that have its colour in its place, as (frames, 1, height, width)."""
    n_alike = th.zeros_like(frames[:, :1])
    for other in frames[th.linspace(0, len(frames) - 1, _N_COMPARED).long()]:
        n_alike += (frames - other).square().mean(1, keepdim=True) < _ALIKE**2
    return n_alike / _N_COMPARED


class _Palette(NamedTuple):
    """
    Each field has an entry for each cell of colours.

    :param share: Of all pixels
    :param moving: The share that have it and move, shadows aside
    :param color: The mean of its pixels
    """

    share: th.Tensor
    moving: th.Tensor
    color: th.Tensor

    @property
    def is_on_objects(self) -> th.Tensor:
        return self.moving > self.share / 4


def _palette(frames: th.Tensor, with_shadows: bool = False) -> _Palette:
    cells, n = cells_of(frames), n_cells(frames.shape[1])
    moves = usualness(frames) < MOVING
    if not with_shadows:
        moves &= shade(frames, frames.median(0).values) == 0
    counts = cells.flatten().bincount(minlength=n)
    sums = th.stack([cells.flatten().bincount(plane.flatten(), n) for plane in frames.unbind(1)], dim=1)
    moving = cells[moves].bincount(minlength=n)
    return _Palette(counts / cells.numel(), moving / cells.numel(), sums.float() / counts.clamp(min=1)[:, None])


def _of_objects(known: _Palette, filmed: _Palette) -> th.Tensor:
    """The cells of the task's objects, but for those that the place has too."""
    return known.is_on_objects & (filmed.share < 1.5 * known.share + _MORE_IN_PLACE)


def share_of_objects(seen: th.Tensor, frames: th.Tensor) -> float:
    """How much of the colours of the task's objects the frames have, where training has 1."""
    known, filmed = _palette(seen, with_shadows=True), _palette(frames, with_shadows=True)
    is_theirs = _of_objects(known, filmed)
    # Any light leaves some greys, so vivid colours tell the most.
    vividness = known.color.amax(1) - known.color.amin(1) + 0.01
    weights, found = (known.share * vividness**2)[is_theirs], (filmed.share / known.share)[is_theirs].clamp(max=1)
    return float(weights @ found / weights.sum()) if is_theirs.any() else 1.0


def _distances(first: th.Tensor, second: th.Tensor) -> th.Tensor:
    """Between each of some colours and each of others. Brightness counts less than hue, as it differs within an object."""

    def place(colors: th.Tensor) -> th.Tensor:
        brightness = colors.amax(1, keepdim=True)
        return th.cat([(brightness - colors) / (brightness + 0.1), brightness / 2], dim=1)

    return th.cdist(place(first), place(second))


def _is_shadow(palette: _Palette) -> th.Tensor:
    """
    The cells whose colour is that of a large surface in less light.

    Where an agent lingers, the usual picture shows it or its shadow, so a comparison pixel by pixel misses many of them.
    """
    surfaces = palette.color[~palette.is_on_objects & (palette.share > _SURFACE_SHARE)]
    return (shade(palette.color[:, None, :, None, None], surfaces[:, :, None, None]) > 0).flatten(1).any(1)


def _object_sizes(palette: _Palette, cells: th.Tensor) -> th.Tensor:
    """For each of those cells, the moving share of the pixels that have its colour, or that of another side of its object."""
    colors = palette.color[cells]
    return (_distances(colors, colors) < _SAME_OBJECT).float() @ palette.moving[cells]


class PlaceColors(NamedTuple):
    """
    :param is_task: For each cell of colours, whether it shows the task's objects in the footage
    :param is_stranger: Whether it shows other things that move, and that training lacks
    :param recolorings: Several guesses at what must be added to each cell's colours in training, as (guesses, cells, colours)
    """

    is_task: th.Tensor
    is_stranger: th.Tensor
    recolorings: th.Tensor


def _stand_ins(known: _Palette, is_lacking: th.Tensor, filmed: _Palette, is_new: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """Guesses at the new colour of each lacking one, as (guesses, lacking, colours), and the cells of the objects in those."""
    new = filmed.color[is_new]
    is_speck = _object_sizes(filmed, is_new) < _LACKING_SHARE * _object_sizes(known, is_lacking)[:, None]
    distances = _distances(known.color[is_lacking], new).square() + _SPECK_DISTANCE * is_speck
    chances = (filmed.moving[is_new].log() - distances / _NEARNESS).softmax(1)
    chosen = chances.multinomial(_N_RECOLORINGS, replacement=True, generator=th.Generator().manual_seed(0))
    taken = new[known.moving[is_lacking] @ chances > _LEAST_SHARE]
    return new[chosen.T], is_new & (_distances(filmed.color, taken) < _SAME_OBJECT).any(1)


def _in_place_of(is_taken: th.Tensor, footage: th.Tensor) -> th.Tensor:
    """For each cell, its share of the frames that lack the taken ones, or 0 if it is also seen together with those."""
    cells = cells_of(footage).flatten(1)
    sizes = is_taken[cells].sum(1)
    shows = sizes >= _LACKING_SHARE * sizes.max()
    if shows.float().mean() > 1 - _LEAST_FRAMES:
        return th.zeros(len(is_taken))
    beside, apart = (x.flatten().bincount(minlength=len(is_taken)) / x.numel() for x in (cells[shows], cells[~shows]))
    return apart * (beside < _LACKING_SHARE * apart)


def place_colors(seen: th.Tensor, footage: th.Tensor) -> PlaceColors:
    """
    A colour of the task's objects that the footage lacks has turned into a near one, of those that move there and are new.

    It may be another in each episode. So a new colour that shows only while those are absent is taken as well.

    :param seen: Frames of training, as blurred as the footage
    """
    known, filmed, centres = _palette(seen), _palette(footage), cell_centres(seen.shape[1])
    is_theirs = known.is_on_objects & (known.moving > _LEAST_SHARE)
    is_lacking = is_theirs & (filmed.share < _LACKING_SHARE * known.share)
    is_new = filmed.is_on_objects & (filmed.moving > _LEAST_SHARE) & (known.share < _LACKING_SHARE * filmed.share)
    is_new &= ~_is_shadow(filmed)
    if not (is_lacking.any() and is_new.any()):
        return PlaceColors(_of_objects(known, filmed), is_new, th.zeros(1, *centres.shape))

    guesses, is_taken = _stand_ins(known, is_lacking, filmed, is_new)
    size = known.share[is_lacking].sum()
    while True:
        shares = _in_place_of(is_taken, footage) * (is_new & ~is_taken)
        if not shares.any():
            break
        more_guesses, is_also_taken = _stand_ins(known, is_lacking, filmed, shares > 0)
        if not _LACKING_SHARE * size < shares[is_also_taken].sum() < size / _LACKING_SHARE:
            break
        guesses, is_taken = th.cat([guesses, more_guesses]), is_taken | is_also_taken
    changes = th.zeros(len(guesses), *centres.shape)
    changes[:, is_lacking] = guesses - known.color[is_lacking]
    # Sharp frames have colours that the blurred ones lack.
    is_common = known.share > _LEAST_SHARE
    changes = changes[:, is_common][:, th.cdist(centres, known.color[is_common]).argmin(1)]
    return PlaceColors(_of_objects(known, filmed) | is_taken, is_new & ~is_taken, changes)
