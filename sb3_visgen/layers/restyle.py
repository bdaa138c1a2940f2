"""The affine map that restyles feature maps, with few passes over memory and with second derivatives."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch as th
import torch.nn.functional as F

from sb3_visgen.devices import is_exported, is_traced
from sb3_visgen.layers.moments import Moments, Rule, box_mask
from sb3_visgen.layers.restyle_compiled import restyle_compiled

# Measured: smaller chunks cost more calls than they save, and larger ones leave the cache.
_CHUNK_BYTES = 1 << 21


def _area(x: th.Tensor) -> int:
    return x.shape[2] * x.shape[3]


def _sum(x: th.Tensor) -> th.Tensor:
    return x.sum((2, 3), keepdim=True)


def _chunks(x: th.Tensor, *others: th.Tensor) -> Iterable[Sequence[th.Tensor]]:
    """A few rows of each tensor at a time, so that a series of operations finds them in the CPU's cache."""
    if not x.is_cpu or th.is_grad_enabled() or x.nbytes <= _CHUNK_BYTES:
        return [(x, *others)]
    n_rows = max(len(x) * _CHUNK_BYTES // x.nbytes, 1)
    return zip(*(tensor.split(n_rows) for tensor in (x, *others)), strict=True)


def _squared_deviations(x: th.Tensor, mean: th.Tensor) -> th.Tensor:
    # A second pass: E[x²] - E[x]² cancels in float32 on nearly flat maps, and `var_mean` is far slower on the CPU.
    return F.mse_loss(x, mean.expand_as(x), reduction="none")


class _Slice:
    """A window of the maps whose place Python knows."""

    def __init__(self, x: th.Tensor, box: th.Tensor | None = None) -> None:
        self._index: tuple[Any, ...] = (..., *(slice(*span) for span in ([] if box is None else box.tolist())))
        self.area = _area(x[self._index])
        self.freedom = max(self.area - 1, 1)

    def moments(self, x: th.Tensor) -> Moments:
        x = x[self._index]
        mean = x.mean((2, 3), keepdim=True)
        return Moments(mean, _sum(_squared_deviations(x, mean)) / self.freedom)

    def add_line(self, grad: th.Tensor, x: th.Tensor, slope: th.Tensor, offset: th.Tensor) -> None:
        grad[self._index].addcmul_(x[self._index], slope).add_(offset)


class _Mask:
    """A window whose place only the GPU knows, as in a CUDA graph."""

    def __init__(self, x: th.Tensor, box: th.Tensor) -> None:
        self._inside = box_mask(x, box)
        self.area = self._inside.sum()
        self.freedom = (self.area - 1).clamp(min=1)

    def moments(self, x: th.Tensor) -> Moments:
        mean = _sum(x * self._inside) / self.area
        return Moments(mean, _sum(_squared_deviations(x, mean).mul_(self._inside)) / self.freedom)

    def add_line(self, grad: th.Tensor, x: th.Tensor, slope: th.Tensor, offset: th.Tensor) -> None:
        grad.addcmul_(th.addcmul(offset, x, slope), self._inside)


_Window = _Slice | _Mask


def _gradient_line(window: _Window, moments: Moments, grads: Moments) -> tuple[th.Tensor, th.Tensor]:
    """The gradient that reaches ``x`` through its moments is ``slope * x + offset``."""
    # A flat map has none through its variance. Its slope would be huge, and the two terms would cancel only roughly.
    is_flat = moments.var <= (8 * th.finfo(moments.var.dtype).eps * moments.mean).square()
    slope = grads.var.masked_fill(is_flat, 0.0) * (2 / window.freedom)
    return slope, grads.mean / window.area - slope * moments.mean


def _pairs(tensors: Sequence[th.Tensor]) -> Iterable[tuple[th.Tensor, th.Tensor]]:
    return zip(tensors[::2], tensors[1::2], strict=True)


# Memory costs more than arithmetic here. So `_Measure` adds its gradient to the map that `_Affine` has made for its own.
# That is safe because only `_restyle_eager` joins them. A backward pass that is itself being recorded, for a second
# derivative, overwrites nothing.


class _Measure(th.autograd.Function):
    """Return ``x``, and then the mean and the variance inside each window."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, windows: list[_Window]) -> tuple[th.Tensor, ...]:
        parts = [[moment for window in windows for moment in window.moments(rows)] for (rows,) in _chunks(x)]
        moments = parts[0] if len(parts) == 1 else [th.cat(column) for column in zip(*parts, strict=True)]
        ctx.windows = windows
        ctx.save_for_backward(x, *moments)
        return x, *moments

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor, *grad_moments: th.Tensor) -> tuple[th.Tensor, None]:
        x, *moments = ctx.saved_tensors
        if th.is_grad_enabled():
            grad = grad.clone()
        lines: list[th.Tensor] = []
        for window, values, grads in zip(ctx.windows, _pairs(moments), _pairs(grad_moments), strict=True):
            lines += _gradient_line(window, Moments(*values), Moments(*grads))
        for rows, row_grad, *row_lines in _chunks(x, grad, *lines):
            for window, (slope, offset) in zip(ctx.windows, _pairs(row_lines), strict=True):
                window.add_line(row_grad, rows, slope, offset)
        return grad, None


class _Affine(th.autograd.Function):
    """``scale * x + shift``."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, scale: th.Tensor, shift: th.Tensor) -> th.Tensor:
        ctx.save_for_backward(x, scale)
        return th.addcmul(shift, x, scale, out=th.empty_like(x))

    @staticmethod
    def backward(ctx: Any, grad: th.Tensor) -> tuple[th.Tensor, ...]:
        x, scale = ctx.saved_tensors
        if th.is_grad_enabled():
            return grad * scale, _sum(grad * x), _sum(grad)
        grads = th.empty_like(x), x.new_empty(scale.shape), x.new_empty(scale.shape)
        for rows, row_grad, row_scale, grad_rows, grad_scale, grad_shift in _chunks(x, grad, scale, *grads):
            th.sum(th.mul(rows, row_grad, out=grad_rows), (2, 3), keepdim=True, out=grad_scale)
            th.sum(row_grad, (2, 3), keepdim=True, out=grad_shift)
            th.mul(row_grad, row_scale, out=grad_rows)
        return grads


def _restyle_eager(x: th.Tensor, box: th.Tensor | None, rule: Rule) -> th.Tensor:
    windows: list[_Window] = [_Slice(x)]
    if box is not None:
        windows.append(_Mask(x, box) if is_traced(x.device) else _Slice(x, box))
    x, mean, var, *cropped = _Measure.apply(x, windows)
    whole = Moments(mean, var)
    scale, new_mean = rule(whole, Moments(*cropped) if cropped else whole)
    return _Affine.apply(x, scale, new_mean - scale * mean)


def _restyle_for_acting(x: th.Tensor, rule: Rule) -> th.Tensor:
    """The same values as ``_restyle_eager``, whose preparations for a gradient would outweigh the work on a few rows."""
    whole = _Slice(x).moments(x)
    scale, new_mean = rule(whole, whole)
    return th.addcmul(new_mean - scale * whole.mean, x, scale, out=th.empty_like(x))


def _restyle_plain(x: th.Tensor, rule: Rule) -> th.Tensor:
    mean = x.mean((2, 3), keepdim=True)
    centered = x - mean
    whole = Moments(mean, _sum(centered.square()) / max(int(_area(x)) - 1, 1))
    scale, new_mean = rule(whole, whole)
    return scale * centered + new_mean


def restyle(x: th.Tensor, box: th.Tensor | None, rule: Rule) -> th.Tensor:
    """
    Compute ``scale * (x - mean) + new_mean`` for each sample and channel, in at least float32.

    :param x: Feature maps of shape (batch, channels, height, width)
    :param box: The crop as ``[[top, bottom], [left, right]]``, or None for the whole map
    :param rule: Gives ``(scale, new_mean)``
    """
    if x.dim() != 4:
        raise ValueError(f"Expected feature maps of shape (batch, channels, height, width), got {tuple(x.shape)}.")
    if box is None and is_exported():
        return _restyle_plain(x, rule)
    precise = x.to(th.promote_types(x.dtype, th.float32))
    if th.compiler.is_compiling():
        return restyle_compiled(precise, box, rule).to(x.dtype)
    if box is None and not th.is_grad_enabled() and x.nbytes <= _CHUNK_BYTES:
        return _restyle_for_acting(precise, rule).to(x.dtype)
    return _restyle_eager(precise, box, rule).to(x.dtype)
