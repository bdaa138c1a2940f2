"""``restyle`` for compiled passes."""

import torch as th
from torch.utils.checkpoint import checkpoint

from sb3_visgen.layers.moments import Moments, Rule, box_mask


def _stored(*tensors: th.Tensor) -> tuple[th.Tensor, ...]:
    """Make the compiler store these small tensors and their gradients, which it would work out again for every pixel."""
    return th.stack(tensors).unbind()


def _sums(pixels: th.Tensor, inside: th.Tensor, pivot: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    shifted = pixels - pivot
    return (shifted * inside).sum(1), (shifted.square() * inside).sum(1)


def _one_pass_moments(pixels: th.Tensor, inside: th.Tensor, pivot: th.Tensor) -> Moments:
    """Sums are taken about ``pivot``, one of the pixels inside, so that nothing cancels on nearly flat maps."""
    # The checkpoint keeps the shifted maps from being saved for the backward pass.
    total, squares = _stored(*checkpoint(_sums, pixels, inside, pivot, use_reentrant=False, preserve_rng_state=False))
    area = inside.sum()
    mean, var = pivot[:, 0] + total / area, (squares - total.square() / area).clamp(min=0) / (area - 1).clamp(min=1)
    return Moments(mean[..., None, None], var[..., None, None])


def restyle_compiled(x: th.Tensor, box: th.Tensor | None, rule: Rule) -> th.Tensor:
    """The box is a mask, so that no shape depends on it. Each direction compiles to two passes over the maps."""
    pixels = x.flatten(2).mT  # (batch, pixels, channels), as compiled convolutions keep them
    pivot = pixels.detach()[:, :1]
    cropped = None
    if box is not None:
        inside = box_mask(x, box).view(-1, 1)
        pivot, corner = _stored(pivot, pixels.detach().index_select(1, box[0, :1] * x.shape[3] + box[1, :1]))
        cropped = _one_pass_moments(pixels, inside, corner)
    whole = _one_pass_moments(pixels, x.new_ones(pixels.shape[1], 1), pivot)
    scale, new_mean, mean = (part.flatten(1)[:, None] for part in (*rule(whole, cropped or whole), whole.mean))
    scale, shift = _stored(scale, new_mean - scale * mean)
    return (scale * pixels + shift).mT.unflatten(2, x.shape[2:])
