"""Give seen frames the look of a place. Unlike in footage, it is then known what their repair should show."""

import torch as th
import torch.nn.functional as F

from sb3_visgen.robust.repair import FrameRepair

# A seen pixel takes all of the place's look if no colour of it is further than this from the repaired one's, and none of it
# from twice as far on.
_ALIKE = 0.13
_THUMBNAIL_SIDE = 32


def thumbnail_rows(frames: th.Tensor, side: int) -> th.Tensor:
    """A row of numbers for each of (frames, colours, height, width)."""
    return F.adaptive_avg_pool2d(frames, side).flatten(1)


def in_look_of(filmed: th.Tensor, repaired: th.Tensor, seen: th.Tensor, repair: FrameRepair) -> th.Tensor:
    """
    Add to each seen stack what the repair takes away from the filmed one that is most like it.

    Where the two show different things, the seen pixel stays. So its objects stand before the background of the place.
    All are colours as :meth:`FrameRepair.colors` gives them.

    :param repaired: What :meth:`FrameRepair.repaired` makes of the filmed ones
    """
    removed = repair.moved_back(filmed, repair.pose(filmed)) - repaired
    seen_rows, repaired_rows = (thumbnail_rows(x[:, -1], _THUMBNAIL_SIDE) for x in (seen, repaired))
    nearest = th.cdist(seen_rows, repaired_rows).argmin(1)
    distances = (seen - repaired[nearest]).abs().amax(2, keepdim=True)
    return th.lerp(seen, (seen + removed[nearest]).clamp(0, 1), (2 - distances / _ALIKE).clamp(0, 1))
