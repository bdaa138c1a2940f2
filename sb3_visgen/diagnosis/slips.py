"""Name the slips between a camera and an agent that break deployments, each with its remedy."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from sb3_visgen.diagnosis.framing import UPRIGHT, View, find_framing, likeness
from sb3_visgen.robust.scene_layout import MOST_ZOOM, Fit

# How many frames are compared
_N_SEEN, _N_FOOTAGE = 128, 64
# How far video compression changes a still picture: at most, in the mean of 3x3 pixels, and from most frames to the next
_STILL, _REPEATED = 0.12, 0.01
# The brightest value of a black bar
_BLACK = 0.08
# The bins of saturation, hue and brightness, and what lies beyond the ends of each
_BINS, _ENDS = (12, 48, 8), ("nearest", "wrap", "nearest")
# A colour with a smaller share counts as absent. A swap must bring back so much more of the seen colours than it loses.
_TRACE, _LEAST_GAIN = 1e-5, 0.4


class Slip(NamedTuple):
    """
    :param kind: ``swapped cameras``, ``frozen feed``, ``swapped red and blue``, ``black bars``, ``orientation`` or ``crop``
    :param key: The camera whose footage shows it
    :param finding: What the footage shows, in a sentence
    :param remedy: One line. ``frame`` is an array of (height, width, colours) at the camera's own size.
    """

    kind: str
    key: str
    finding: str
    remedy: str


def _true_cameras(seen: Mapping[str, View], footage: Mapping[str, View]) -> dict[str, str]:
    """For each key of the footage, the seen camera that it shows."""
    if len(keys := list(seen)) == 1:
        return {key: key for key in footage}
    scores = np.array([[likeness(seen[key], view) for key in keys] for view in footage.values()])
    # Each camera that changes its place must gain so much, and a poor match is no better than none.
    stays = np.array([[key == own for key in keys] for own in footage])
    columns = linear_sum_assignment(np.maximum(scores - 0.12 * ~stays, 0.25) + 1e-6 * stays, maximize=True)[1]
    return {key: keys[column] for key, column in zip(footage, columns, strict=True)}


def _frozen(key: str, seen: View, footage: th.Tensor) -> list[Slip]:
    """A picture that stands throughout, or for 30 frames and a third of the footage and far more than in training."""
    starts, coarse = [0], F.avg_pool2d(footage, 3, ceil_mode=True)
    for index, frame in enumerate(coarse):
        if (frame - coarse[starts[-1]]).abs().max() > _STILL:
            starts.append(index)
    start, stop = max(pairwise([*starts, len(footage)]), key=lambda run: run[1] - run[0])
    share, repeats = (stop - start) / len(footage), seen.small.flatten(1).unique(dim=0, return_counts=True)[1]
    usual = float(repeats[repeats > len(seen.small) / 10].sum() / repeats.sum())
    if len(footage) < 2 or (share < 1 and (stop - start < 30 or share < max(1 / 3, 2 * usual))):
        return []
    # Faint movement, or the noise of a live sensor, changes most frames a little.
    if np.median([float((one - other).abs().max()) for one, other in pairwise(footage[start:stop])]) > _REPEATED:
        return []
    # Long footage has been thinned out, so the numbers of its frames are not the user's.
    span = f"From {start / len(footage):.0%} to {stop / len(footage):.0%} of the footage"
    finding = f"{span}, one picture repeats, so the feed froze or nothing moved at all."
    return [Slip("frozen feed", key, finding, "Check that the camera streams, and read and copy a new frame at every step.")]


def _palette(frames: th.Tensor, most: int) -> np.ndarray:
    """The share of each colour but grey. Pixels count as far as they change, as a new place keeps objects, not backgrounds."""
    step = max(min(frames.shape[2:]) // 64, 1)  # Shrinking would blend a small object with what is behind it.
    frames = frames[:: math.ceil(len(frames) / most), :, ::step, ::step]
    red, green, blue = frames.unbind(1)
    x, y = green - (red + blue) / 2, math.sqrt(0.75) * (red - blue)
    saturation = 1 + (th.hypot(x, y) / (red + green + blue + 0.15)).log() / 2.7
    colors = th.stack([saturation.clamp(0, 1), th.atan2(y, x) / math.tau + 0.5, frames.amax(1).sqrt()], dim=3)
    weights = ((frames - frames.mean(0)).abs().amax(1) / 0.3).clamp(max=1).square() * (saturation > 0)
    counts = th.histogramdd(colors, _BINS, range=[0, 1] * 3, weight=weights)[0]
    return ndimage.gaussian_filter(counts.numpy() / weights.numel(), (0.7, 0.7, 1.4), mode=_ENDS)


def _red_and_blue(key: str, seen: th.Tensor, footage: th.Tensor) -> list[Slip]:
    """Each distinct seen colour votes by whether it comes back in about its amount, with the swap or without."""
    if seen.shape[1] != 3:
        return []
    before, now = _palette(seen, _N_SEEN), _palette(footage, _N_FOOTAGE)
    kept, swapped, unaffected = (
        2 * np.sqrt(before * shares) / (before + shares + _TRACE) for shares in (now, now[:, ::-1], before[:, ::-1])
    )
    is_peak = (before > _TRACE) & (before == ndimage.maximum_filter(before, 3, mode=_ENDS))
    # Objects are small, so rare colours count for more than their share.
    votes = is_peak * before**0.1 * (1 - unaffected)
    if (votes * (swapped - kept)).sum() <= _LEAST_GAIN * votes.sum():
        return []
    finding = "The colours are those of training with red and blue swapped. OpenCV gives frames in that order."
    return [Slip("swapped red and blue", key, finding, "frame = frame[..., ::-1]")]


def _bars(frames: th.Tensor) -> list[float]:
    """How many rows are always black at both the top and the bottom, and how many columns at both sides."""
    brightest, widths = frames.amax((0, 1)), []
    for lines in (brightest, brightest.T):
        is_black = lines.amax(1) < _BLACK
        width = int((is_black & is_black.flip(0)).cumprod(0).sum())
        # Unlike a dark background, a bar ends along a whole line.
        is_bar = len(lines) / 40 < width < len(lines) * 0.4 and lines[[width + 1, -width - 2]].median(1).values.min() > _BLACK
        # Stretching has blended the bar's edge into the next two lines.
        light = (lines + lines.flip(0)).mean(1)[width : width + 3]
        widths.append(width + float((1 - light[:2] / light[2]).clamp(0, 1).sum()) if is_bar else 0.0)
    return widths


def _cut(rows: tuple[float, float], columns: tuple[float, float], size: tuple[int, int]) -> str:
    """The line that cuts a frame down to ranges that are given as shares of its sides."""
    spans = [f"{round(low * side)}:{round(high * side)}" for (low, high), side in zip((rows, columns), size, strict=True)]
    return f"frame = frame[{', '.join(spans)}]"


def _crop(key: str, fit: Fit, size: tuple[int, int], aspect: float) -> Slip:
    finding = f"Things are {fit.wide:.2f} times as wide and {fit.tall:.2f} times as tall as in training."
    largest = max(fit.wide, fit.tall)
    if largest > MOST_ZOOM:
        remedy = f"Crop less or widen the lens, to show {fit.wide:.2f} times the width and {fit.tall:.2f} times the height."
        return Slip("crop", key, finding, remedy)
    tall, wide = (scale / (largest if largest > 0.9 else 1) for scale in (fit.tall, fit.wide))
    # Most often the picture was squeezed where it should have been cut to the agent's shape.
    squeeze = aspect * size[0] / size[1]
    if abs(wide / tall / squeeze - 1) < 0.1:
        tall, wide = (max(tall, wide) * min(ratio, 1) for ratio in (1 / squeeze, squeeze))
    spans = []
    for length, shift in ((tall, fit.down), (wide, fit.right)):
        low = min(max((1 - length) / 2 + shift * (abs(shift) > 0.02), 0), 1 - length)
        spans.append((low, low + length))
    return Slip("crop", key, finding, _cut(spans[0], spans[1], size))


def _picture_slips(
    key: str, seen: th.Tensor, before: View, footage: th.Tensor, now: View, size: tuple[int, int]
) -> list[Slip]:
    slips, (height, width), (top, left) = [], footage.shape[2:], _bars(footage)
    if (top or left) and not any(_bars(seen)):
        remedy = _cut((top / height, 1 - top / height), (left / width, 1 - left / width), size)
        slips.append(Slip("black bars", key, "The picture has black bars, which it did not have in training.", remedy))
        rows, columns = (math.ceil(bar + 0.5) if bar else 0 for bar in (top, left))
        now = View(footage[:, :, rows : height - rows, columns : width - columns], _N_FOOTAGE)
        size = round(size[0] * (1 - 2 * top / height)), round(size[1] * (1 - 2 * left / width))
    (way, *others), crop = find_framing(before, now)
    if way != UPRIGHT:
        doubts = "".join(f" The scene is symmetric, so it may also be {other.name}: {other.code}." for other in others[:1])
        slips.append(Slip("orientation", key, f"The picture is {way.name}.{doubts}", f"frame = {way.code}"))
    if crop:
        slips.append(_crop(key, crop, size[::-1] if way.quarters % 2 else size, before.aspect))
    return slips + _red_and_blue(key, seen, footage)


def find_slips(
    seen: Mapping[str, th.Tensor], footage: Mapping[str, th.Tensor], sizes: Mapping[str, tuple[int, int]]
) -> list[Slip]:
    """
    Name a slip where undoing it explains the footage clearly better than leaving it.

    :param seen: For each camera, frames from training in any order, in [0, 1] as (frames, colours, height, width)
    :param footage: For some of the cameras, frames in the order of time, stretched to the same size
    :param sizes: The height and width that those had before
    :return: Each camera's slips, in the order in which to apply their remedies. A frozen feed hides those of its picture.
    """
    before = {key: View(frames, _N_SEEN) for key, frames in seen.items()}
    now = {key: View(frames, _N_FOOTAGE) for key, frames in footage.items()}
    slips = []
    for key, true in _true_cameras(before, now).items():
        if true != key:
            finding = f"The footage of {key!r} shows what {true!r} saw in training."
            slips.append(Slip("swapped cameras", key, finding, f"Give this camera's frames to the agent as {true!r}."))
        # One picture that fills much of the footage would fit some other slip by chance.
        frozen = _frozen(key, before[true], footage[key])
        slips += frozen or _picture_slips(key, seen[true], before[true], footage[key], now[key], sizes[key])
    return slips
