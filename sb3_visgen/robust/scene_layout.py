"""Where a camera's edges and movement lie, which a new look changes little, and how two such layouts fit together."""

import itertools
import math
from typing import NamedTuple

import torch as th
import torch.nn.functional as F
from scipy import ndimage

from sb3_visgen.augmentations.geometric import pixel_places

# A larger zoom, or a larger ratio between the zooms of the two axes, is another crop and no longer a camera that is off.
MOST_ZOOM, _MOST_STRETCH = 1.2, 1.08
_SIDE = 48
# The first search runs at half that side, and shifts by up to so many of its pixels.
_REACH = 4
# How many times as wide and as tall things are with a camera that is off, with other crops, and with other aspects
Scales = list[tuple[float, float]]
_FACTORS = (9 / 16, 0.66, 3 / 4, 4 / 3, 1.52, 16 / 9)
NEAR: Scales = [(zoom, zoom) for zoom in (0.9, 1.0, 1.11)]
CROPS: Scales = [(factor, factor) for factor in _FACTORS]
ASPECTS: Scales = [pair for factor in _FACTORS for pair in ((factor, 1.0), (1.0, factor))]


class Fit(NamedTuple):
    """
    Where footage shows the seen view.

    :param score: The correlation of the two layouts there
    :param right: The place of the view's centre, as a share of the width from the middle
    :param down: The same for the height
    :param turn: Clockwise, in degrees
    :param wide: How many times as wide things are
    :param tall: How many times as tall things are
    """

    score: float
    right: float = 0.0
    down: float = 0.0
    turn: float = 0.0
    wide: float = 1.0
    tall: float = 1.0


def thumbnails(frames: th.Tensor, most: int = 64) -> th.Tensor:
    """Evenly spaced frames, as small squares."""
    chosen = th.linspace(0, len(frames) - 1, min(len(frames), most)).long()
    return F.interpolate(frames[chosen].float().cpu(), (_SIDE, _SIDE), mode="bilinear", antialias=True)


def _blur(maps: th.Tensor, sigma: float) -> th.Tensor:
    kernel = th.from_numpy(ndimage.gaussian_filter1d(th.eye(_SIDE).numpy(), sigma, axis=0))
    return kernel @ maps @ kernel.T


def _edges(small: th.Tensor) -> th.Tensor:
    """The cosine and sine of twice each edge's angle. Its sign and contrast belong to the look, so they hardly count."""
    down, across = th.gradient(_blur(small, 0.6), dim=(2, 3))
    energy = (across**2 + down**2).mean(1, keepdim=True)
    return th.stack([across**2 - down**2, 2 * across * down], dim=1).mean(2) / (energy + _blur(energy, 2.0) + 4e-4)


def outlines(small: th.Tensor) -> th.Tensor:
    """The edges of each of some :func:`thumbnails`, as (frames, 2, height, width)."""
    return F.avg_pool2d(_blur(_edges(small), 1.0), 2)


def resemblance(seen: th.Tensor, footage: th.Tensor) -> float:
    """The mean correlation of each of the footage's :func:`outlines` with the nearest seen one. The camera may travel."""
    seen, footage = (F.normalize((maps - maps.mean((2, 3), keepdim=True)).flatten(1)) for maps in (seen, footage))
    return float((footage @ seen.T).amax(1).mean())


def layout(small: th.Tensor) -> th.Tensor:
    """Four maps of :func:`thumbnails`: two of the direction of lasting edges, one of their strength, and one of movement."""
    edges = _edges(small)
    mean = edges.mean(0)
    lasting = mean * mean.norm(dim=0) / (edges.square().sum(1).mean(0).sqrt() + 1e-6)
    movement = (small - small.mean(0)).square().mean((0, 1)).sqrt()
    maps = _blur(th.cat([lasting, lasting.norm(dim=0)[None], movement[None]]), 0.6)
    maps = maps - _blur(maps, 6.0)  # Which regions have a texture belongs to the look.
    maps[:3] /= maps[:3].norm() + 1e-6
    maps[2] *= 0.7
    maps[3] *= 0.4 / (maps[3].norm() + 0.05)
    return maps


def reoriented(maps: th.Tensor, mirrored: bool, quarters: int) -> th.Tensor:
    """The layout or outlines of frames that are mirrored left to right or not, and then turned as by ``np.rot90``."""
    signs = th.tensor([(-1) ** quarters, (-1) ** (quarters + mirrored), 1, 1])[: maps.shape[-3], None, None]
    return (maps.flip(-1) if mirrored else maps).rot90(quarters, (-2, -1)) * signs


def _moved(maps: th.Tensor, poses: th.Tensor, aspect: float) -> tuple[th.Tensor, th.Tensor]:
    """
    A layout in each pose, and which pixels it covers.

    :param poses: Rows of right, down, the turn in radians, and the logarithms of the zoom and of the stretch
    """
    right, down, turn, zoom, stretch = poses[:, :, None, None].unbind(1)
    x, y = pixel_places(*maps.shape[1:])[0]
    x, y, cos, sin = x - 2 * right, y - 2 * down, turn.cos(), turn.sin()
    x, y = (cos * x + sin / aspect * y) / (zoom + stretch / 2).exp(), (cos * y - sin * aspect * x) / (zoom - stretch / 2).exp()
    covered = ((1 - th.maximum(x.abs(), y.abs())) * maps.shape[1] / 2 + 0.5).clamp(0, 1)
    moved = F.grid_sample(maps.expand(len(poses), -1, -1, -1), th.stack([x, y], dim=3), align_corners=False)
    # The edges' own directions change too: a stretch leans slanted ones over, and a turn turns all.
    first, second = moved[:, 0] - stretch.tanh() * moved[:, 1].abs(), moved[:, 1] / stretch.cosh()
    cos, sin = (2 * turn).cos(), (2 * turn).sin()
    moved[:, 0], moved[:, 1] = cos * first - sin * second, sin * first + cos * second
    return moved, covered


def _poses(fits: list[Fit]) -> th.Tensor:
    _, right, down, turn, wide, tall = th.tensor(fits, dtype=th.float32).T
    return th.stack([right, down, turn.deg2rad(), (wide * tall).log() / 2, (wide / tall).log()], dim=1)


def _as_fit(score: th.Tensor, pose: th.Tensor) -> Fit:
    right, down, turn, zoom, stretch = pose.tolist()
    return Fit(float(score), right, down, math.degrees(turn), math.exp(zoom + stretch / 2), math.exp(zoom - stretch / 2))


def search(seen: th.Tensor, footage: th.Tensor, aspect: float, scales: Scales) -> list[Fit]:
    """
    A rough fit of the seen layout to each of a batch of layouts.

    :param aspect: The seen frames' width over their height
    :param scales: Those to try
    """
    turns = range(-24, 25, 6) if scales is NEAR else range(-6, 7, 6)
    poses, side = _poses([Fit(0, 0, 0, turn, *scale) for turn, scale in itertools.product(turns, scales)]), _SIDE // 2
    moved, covered = _moved(F.avg_pool2d(_blur(seen, 0.8), 2), poses, aspect)
    padded = F.pad(F.avg_pool2d(_blur(footage, 0.8), 2), [_REACH] * 4)
    energies = F.conv2d(padded.square().sum(1, keepdim=True), covered[:, None]) * moved.square().sum((1, 2, 3))[:, None, None]
    scores = (moved.flatten(1) @ F.unfold(padded, side)).view_as(energies) / (energies + 1e-8).sqrt()
    best, index = scores.flatten(1).max(1)
    start, row, column = th.unravel_index(index, scores.shape[1:])
    return list(map(_as_fit, best, th.cat([(th.stack([column, row], dim=1) - _REACH) / side, poses[start, 2:]], dim=1)))


def _scores(seen: th.Tensor, footage: th.Tensor, poses: th.Tensor, aspect: float) -> th.Tensor:
    moved, covered = _moved(seen, poses, aspect)
    energies = moved.square().sum((1, 2, 3)) * (covered.flatten(1) @ footage.square().sum(0).flatten())
    return moved.flatten(1) @ footage.flatten() / (energies + 1e-8).sqrt()


def refine(seen: th.Tensor, footage: th.Tensor, fit: Fit, aspect: float, cropped: bool) -> Fit:
    """Climb to the best fit nearby. Unless ``cropped``, the zoom stays that of a camera that is off."""
    limits = th.tensor([0.3, 0.3, 0.6, *map(math.log, (1.9, 1.9) if cropped else (MOST_ZOOM, _MOST_STRETCH))])
    steps = th.diag(th.tensor([0.015, 0.015, 0.04, 0.04, 0.05]))
    moves, size, pose = th.cat([th.zeros(1, 5), steps, -steps]), 1.0, _poses([fit])
    for _ in range(24):
        poses = (pose + size * moves).clamp(-limits, limits)
        score, best = _scores(seen, footage, poses, aspect).max(0)
        pose, size = poses[best], size if best else size / 2
        if size < 0.2:
            break
    return _as_fit(score, pose)


def firmness(seen: th.Tensor, footage: th.Tensor, fit: Fit, aspect: float) -> float:
    """The least share of its score that a fit loses by a shift, turn or zoom. A bare horizon, say, fixes no shift along it."""
    steps = th.diag(th.tensor([0.08, 0.08, 0.2, 0.2, 0]))[:4]
    return 1 - float(_scores(seen, footage, _poses([fit]) + th.cat([steps, -steps]), aspect).max()) / max(fit.score, 1e-6)


def lead(score: float, other: float) -> float:
    """How far one correlation is ahead of another. A step counts for more near 1, where chance gives less."""
    return math.atanh(0.95 * score) - math.atanh(0.95 * other)
