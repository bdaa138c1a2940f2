"""Per-sample, per-channel statistics of a feature map, with a backward pass that allocates no map."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch as th

Box = tuple[slice, slice]


class Moments(NamedTuple):
    """Mean and unbiased variance, each of shape (batch, channels, 1, 1)."""

    mean: th.Tensor
    var: th.Tensor


def _area(x: th.Tensor) -> int:
    return x.shape[2] * x.shape[3]


def _center(x: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
    # Two passes: E[x²] - E[x]² cancels in float32 on nearly flat maps, and `var_mean` is far slower on the CPU.
    mean = x.mean((2, 3), keepdim=True)
    centered = x - mean
    return centered, mean, th.linalg.vector_norm(centered, dim=(2, 3), keepdim=True).square() / max(_area(x) - 1, 1)


class _Center(th.autograd.Function):
    """Return ``x - mean``, the moments of ``x``, and the moments of ``x - mean`` inside a box."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, box: Box | None) -> tuple[th.Tensor, ...]:
        outputs: tuple[th.Tensor, ...] = _center(x)
        if box is not None:
            outputs += _center(outputs[0][..., box[0], box[1]])[1:]
        ctx.box = box
        ctx.save_for_backward(outputs[0], *outputs[3:4])
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor, *grad_moments: th.Tensor) -> tuple[th.Tensor, None]:
        centered, *box_mean = ctx.saved_tensors
        # `restyle` is the only consumer of the centred map, so its gradient is ours to overwrite,
        # unless a graph is being recorded for a second derivative.
        if th.is_grad_enabled():
            grad = grad.clone()
        grad.addcmul_(centered, grad_moments[1] * (2 / max(_area(centered) - 1, 1)))
        if ctx.box is not None:
            window = (..., *ctx.box)
            area = _area(centered[window])
            slope = grad_moments[3] * (2 / max(area - 1, 1))
            grad[window].addcmul_(centered[window], slope).add_(grad_moments[2] / area - slope * box_mean[0])
        return grad.add_(grad_moments[0] / _area(centered) - grad.mean((2, 3), keepdim=True)), None


def restyle(x: th.Tensor, box: Box | None, rule: Callable[[Moments, Moments], tuple[th.Tensor, th.Tensor]]) -> th.Tensor:
    """
    Compute ``scale * (x - mean) + new_mean`` for each sample and channel, in at least float32.

    :param x: Feature maps of shape (batch, channels, height, width)
    :param box: Rows and columns of the crop, or None for the whole map
    :param rule: Maps the moments of the whole map and of the crop to ``(scale, new_mean)``
    """
    if x.dim() != 4:
        raise ValueError(f"Expected feature maps of shape (batch, channels, height, width), got {tuple(x.shape)}.")
    centered, mean, var, *cropped = _Center.apply(x.to(th.promote_types(x.dtype, th.float32)), box)
    whole = Moments(mean, var)
    scale, new_mean = rule(whole, Moments(mean + cropped[0], cropped[1]) if cropped else whole)
    return (centered * scale).add_(new_mean).to(x.dtype)
