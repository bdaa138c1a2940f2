"""Make the examples from which a front end learns: changed frames, and what it should give for them."""

from typing import Any, NamedTuple

import torch as th

from sb3_visgen.devices import to_device
from sb3_visgen.observations.entries import count_rows
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.mix import Mix


class Example(NamedTuple):
    """
    Each field is (batch, frames, colours, height, width), and has been moved back by any alignment.

    :param given: The changed colours
    :param wanted: The clean ones
    :param weights: Of each pixel's error, with one channel. All objects count as much as the whole frame.
    """

    given: th.Tensor
    wanted: th.Tensor
    weights: th.Tensor


@th.no_grad()
def make_examples(
    site: FrontEndSite,
    mix: Mix,
    raw: Any,
    masks: Any,
    draws: list[th.Tensor],
    window: int,
    clean_share: float,
    dtype: th.dtype,
) -> dict[str, Example]:
    """
    For each colour image of some observations, by key.

    :param draws: From :meth:`Mix.draws_for_repair`
    :param window: So many successive rows get the same change.
    :param dtype: That of the changed colours
    """
    n_windows = count_rows(raw) // window
    moved, backgrounds = mix.labels(raw, draws, masks)
    clean, moved, changed = (site.inputs(mix.as_seen(x)) for x in (raw, moved, mix.augmenter(raw, draws, masks)))
    is_clean = to_device((th.rand(n_windows, 1, 1, 1, 1) < clean_share).repeat_interleave(window, 0), mix.device)
    examples = {}
    for key, repair in site.repairs.items():
        if key not in backgrounds:  # The teacher came with this front end, for an image that has no colour.
            continue
        wanted = repair.colors(moved[key])
        given = th.where(is_clean, wanted, repair.colors(changed[key]))
        objects = site.cropped(key, 1 - backgrounds[key][:, :, 0].float())[:, :, None]
        if (pose := repair.pose(given)) is not None:
            given, wanted, objects = (repair.moved_back(x, pose) for x in (given, wanted, objects))
            # It learns to paint in the scenery that the moved camera does not see.
            unseen = 1 - repair.moved_back(th.ones_like(objects), pose)
            wanted = wanted + unseen * repair.colors(clean[key])
        examples[key] = Example(given.to(dtype), wanted, 1 + objects / objects.mean().clamp(min=0.05))
    return examples
