"""Whether footage is flipped, turned or cropped otherwise than the seen frames, and whether it is of the same camera."""

from typing import NamedTuple

import torch as th

from sb3_visgen.robust.scene_layout import (
    ASPECTS,
    CROPS,
    MOST_ZOOM,
    NEAR,
    Fit,
    Scales,
    firmness,
    layout,
    lead,
    outlines,
    refine,
    reoriented,
    resemblance,
    search,
    thumbnails,
)


class Orientation(NamedTuple):
    """A mirror from left to right or none, and then quarter turns as in ``np.rot90``, which put a picture right."""

    mirrored: bool
    quarters: int
    name: str
    code: str


# The more common come first, and win where a symmetric scene leaves a tie.
ORIENTATIONS = [
    Orientation(False, 0, "upright", "frame"),
    Orientation(False, 2, "turned by half a turn", "np.rot90(frame, 2)"),
    Orientation(True, 2, "flipped from top to bottom", "frame[::-1]"),
    Orientation(True, 0, "mirrored from left to right", "frame[:, ::-1]"),
    Orientation(False, 1, "turned clockwise by a quarter turn", "np.rot90(frame, 1)"),
    Orientation(False, 3, "turned anticlockwise by a quarter turn", "np.rot90(frame, -1)"),
    Orientation(True, 1, "transposed", "frame.swapaxes(0, 1)"),
    Orientation(True, 3, "transposed and turned by half a turn", "np.rot90(frame, 2).swapaxes(0, 1)"),
]
UPRIGHT = ORIENTATIONS[0]
# What undoing a slip must score, and by how much it must lead leaving it
_LEAST_SCORE, _LEAST_LEAD, _CROP_LEAD, _LEAST_FIRMNESS = 0.42, 0.15, 0.08, 0.1
_LOOSE_SCORE, _LOOSE_LEAD = 0.5, 0.3
_LEAST_RESEMBLANCE, _RESEMBLANCE_LEAD = 0.35, 0.15
_TIE = 0.07


class Framing(NamedTuple):
    """
    :param orientations: Those that put the footage right about equally well, the likeliest first
    :param crop: Where the seen view then lies, if that is beyond a camera that is off
    """

    orientations: list[Orientation]
    crop: Fit | None = None


def _all_ways(maps: th.Tensor) -> th.Tensor:
    return th.stack([reoriented(maps, way.mirrored, way.quarters) for way in ORIENTATIONS])


def _leaders(scores: dict[Orientation, float]) -> list[Orientation]:
    best = max(scores.values())
    return [way for way in ORIENTATIONS if way in scores and lead(best, scores[way]) < _TIE]


def _zoomed(small: th.Tensor, wide: float, tall: float) -> th.Tensor:
    """The middle of thumbnails, enlarged along each axis whose factor is above 1."""
    side = small.shape[2]
    top, left = (round(side * (1 - 1 / max(factor, 1)) / 2) for factor in (tall, wide))
    return thumbnails(small[:, :, top : side - top, left : side - left], len(small))


class View:
    """What the seen frames or the footage of one camera show."""

    def __init__(self, frames: th.Tensor, most: int) -> None:
        self.small, self.aspect = thumbnails(frames, most), frames.shape[3] / frames.shape[2]
        self.layout, self.outlines = layout(self.small), outlines(self.small)


def likeness(seen: View, footage: View) -> float:
    """Up to 1, for footage of the same camera in any orientation."""
    fit = max(search(seen.layout, _all_ways(footage.layout), seen.aspect, NEAR))
    return (fit.score + max(resemblance(seen.outlines, way) for way in _all_ways(footage.outlines))) / 2


def _resembles_more(score: float, other: float) -> bool:
    return score > _LEAST_RESEMBLANCE and lead(score, other) > _RESEMBLANCE_LEAD


def _by_layout(seen: View, footage: View) -> Framing | None:
    """None if too little stays in place to tell."""
    layouts = _all_ways(footage.layout)

    def fits(scales: Scales) -> dict[Orientation, Fit]:
        rough = search(seen.layout, layouts, seen.aspect, scales)
        return {
            way: refine(seen.layout, maps, fit, seen.aspect, cropped=scales is not NEAR)
            for way, maps, fit in zip(ORIENTATIONS, layouts, rough, strict=True)
            if way == UPRIGHT or fit.score >= 0.8 * max(rough).score
        }

    whole, even, uneven = fits(NEAR), fits(CROPS), fits(ASPECTS)
    cropped = {way: max(found[way] for found in (even, uneven) if way in found) for way in even | uneven}
    best = max(cropped.values())
    # A small overlap fits more easily by chance.
    needed = _CROP_LEAD * max(best.wide * best.tall, 1 / (best.wide * best.tall)) ** 0.5
    is_far = max(best.wide, best.tall, 1 / best.wide, 1 / best.tall) > MOST_ZOOM
    for found in [cropped, whole] if is_far and lead(best.score, max(whole.values()).score) > needed else [whole]:
        way = max(found, key=found.__getitem__)
        fit, ahead = found[way], lead(found[way].score, max(found[UPRIGHT], whole[UPRIGHT]).score)
        is_firm = firmness(seen.layout, layouts[ORIENTATIONS.index(way)], fit, seen.aspect) > _LEAST_FIRMNESS
        # A bare horizon fixes no crop, but may well show which way is up.
        if (is_firm and fit.score > _LEAST_SCORE) or (found is whole and fit.score > _LOOSE_SCORE and ahead > _LOOSE_LEAD):
            ways = _leaders({way: fit.score for way, fit in found.items()}) if ahead > _LEAST_LEAD else [UPRIGHT]
            return Framing(ways, found[ways[0]] if found is cropped else None)
    return None


def _orientations_by_frames(seen: View, footage: View) -> list[Orientation]:
    scores = {
        way: resemblance(seen.outlines, maps) for way, maps in zip(ORIENTATIONS, _all_ways(footage.outlines), strict=True)
    }
    return _leaders(scores) if _resembles_more(max(scores.values()), scores[UPRIGHT]) else [UPRIGHT]


def _crop_by_frames(seen: View, footage: View, way: Orientation) -> Fit | None:
    """Only crops about the middle are tried. Whichever side shows more is cut down to the other."""
    small = thumbnails((footage.small.flip(3) if way.mirrored else footage.small).rot90(way.quarters, (2, 3)), 32)

    def fit(wide: float, tall: float) -> Fit:
        before = outlines(_zoomed(seen.small, wide, tall)) if max(wide, tall) > 1 else seen.outlines
        return Fit(resemblance(before, outlines(_zoomed(small, 1 / wide, 1 / tall))), wide=wide, tall=tall)

    # A camera that is a little nearer or further must not pass for the nearest crop.
    best, whole = (max(fit(*scale) for scale in scales) for scales in (CROPS + ASPECTS, NEAR))
    return best if _resembles_more(best.score, whole.score) else None


def find_framing(seen: View, footage: View) -> Framing:
    """The layout decides where the camera stays in place, and single frames do where it travels."""
    ways, crop = _by_layout(seen, footage) or Framing(_orientations_by_frames(seen, footage))
    return Framing(ways, crop or _crop_by_frames(seen, footage, ways[0]))
