"""Score how unlike those of training an observation is, by what a front end does to its newest frames."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import torch as th
import torch.nn.functional as F

from sb3_visgen.robust.repair import FrameRepair
from sb3_visgen.robust.sharpener import added_sharpness

NO_FRONT_END = "Unfamiliarity is scored by a front end, and this agent has none. Pass what `robustify` returns with one."
_FALSE_ALARMS = 0.01
# Many frames may be the same as the one that sets a limit, and rounding must not put them all above it.
_MARGIN = 1.01
# So many patches fit along the shorter side of a frame.
_PATCHES_PER_SIDE = 16
# A frame is blank if it has less than this share of the contrast that nearly all known frames have, or less than the least.
_BLANK_SHARE, _LEAST_CONTRAST = 0.25, 1e-3
# Most known frames get no sharpness at all, and a limit of nearly 0 would make the scores of others huge.
_LEAST_SHARPNESS = 2e-3
_TINY = 1e-4


def measure(colors: th.Tensor, repaired: th.Tensor) -> th.Tensor:
    """
    Of each stack's newest frame: its change, that of its most changed patch, the added sharpness, and one over its contrast.

    Older frames have had their turn, or are the black padding of an episode's start. A stack that is not finite gets infinity.
    """
    frames, side = colors[:, -1], max(int(min(colors.shape[-2:])) // _PATCHES_PER_SIDE, 1)
    patches = partial(F.avg_pool2d, kernel_size=side, stride=max(side // 2, 1))
    squares, shades = (repaired[:, -1] - frames).square().mean(1, keepdim=True), patches(frames)
    contrast = (shades.amax((2, 3)) - shades.amin((2, 3))).amax(1)
    changes = squares.mean((1, 2, 3)).sqrt(), patches(squares).amax((1, 2, 3)).sqrt()
    measures = [*changes, added_sharpness(frames, repaired[:, -1]), 1 / (contrast + _TINY)]
    return th.where(colors.sum((1, 2, 3, 4)).abs()[:, None] < th.inf, th.stack(measures, dim=1), th.inf)


def choose_limits(measures: th.Tensor) -> th.Tensor:
    """
    The limits of each camera's measures. All changes share the false alarms, so a second camera does not double them.

    :param measures: Of known observations, as (cameras, observations, measures)
    """
    usual = measures.nan_to_num().quantile(1 - _FALSE_ALARMS, dim=1).clamp(min=_TINY)
    usual[:, 2].clamp_(min=_LEAST_SHARPNESS)
    scores = (measures[..., :3] / usual[:, None, :3]).amax((0, 2))
    scale = _MARGIN * scores.nan_to_num().quantile(1 - _FALSE_ALARMS).clamp(min=1)
    return th.cat([scale * usual[:, :3], (usual[:, 3:] / _BLANK_SHARE).clamp(max=1 / _LEAST_CONTRAST)], dim=1)


def score(repair: FrameRepair, measures: th.Tensor) -> th.Tensor:
    """Above 1 if any of them is above its limit."""
    assert repair.unfamiliar_limits is not None
    return (measures / repair.unfamiliar_limits).amax(1)


def highest(scores: Sequence[th.Tensor]) -> th.Tensor:
    """The score of each observation, from those of its cameras."""
    return th.stack(list(scores)).amax(0)


def have_limits(repairs: Iterable[FrameRepair]) -> bool:
    return all(repair.unfamiliar_limits is not None and repair.unfamiliar_limits.all() for repair in repairs)


def require_limits(repairs: Collection[FrameRepair]) -> None:
    """Raise unless an agent with these networks can give a score."""
    if not repairs:
        raise ValueError(NO_FRONT_END)
    if not have_limits(repairs):
        raise ValueError(
            "This agent's front end has no threshold of unfamiliarity, as it is from version 0.1.0 or its training has not "
            "ended. Pass the agent to `robustify`, which goes on from that front end and sets one."
        )
