"""
CrossNorm and SelfNorm (Li et al. 2024, "Normalization Enhances Generalization in Visual Reinforcement Learning").

Both only change the mean and scale of each channel of each sample. They are written as rules on those
statistics, so that the pair costs one affine map of the features.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_visgen.checks import as_count, as_number, check_choice
from sb3_visgen.devices import is_traced, to_device
from sb3_visgen.layers.moments import Moments
from sb3_visgen.layers.restyle import restyle
from sb3_visgen.randomness import default_rng, uniform

_CROSS_NORM_EPS = 1e-5
_SELF_NORM_EPS = 1e-12
_N_CANDIDATE_BOXES = 32
# Below full strength, means move this many times as far as deviations do, up to half the way. That does a new agent no harm.
_MEAN_LEAD, _MAX_LEADING_SHARE = 125, 0.5


def draw_box(height: int, width: int, rng: np.random.Generator, device: th.device) -> th.Tensor:
    """Draw ``[[top, bottom], [left, right]]`` of a crop that covers over a tenth of the map, or else of the whole map."""
    share, *centres = uniform(rng, (3, _N_CANDIDATE_BOXES + 1), device)
    is_last = th.arange(len(share), device=share.device) == _N_CANDIDATE_BOXES
    side = th.where(is_last, 4.0, share.sqrt())  # The last candidate is the whole map.
    spans = []
    for length, place in zip((height, width), centres, strict=True):
        centre, half = (length * place).long(), (length * side).long() // 2
        spans.append(th.stack([centre - half, centre + half], dim=1).clamp(0, length))
    boxes = th.stack(spans, dim=1)
    fits = is_last | ((boxes[..., 1] - boxes[..., 0]).prod(1) > max(0.1 * height * width, 1))
    return boxes.index_select(0, fits.int().argmax(keepdim=True, dim=0))[0]


class _Styles(NamedTuple):
    """
    One draw of CrossNorm. ``active`` is a tensor only in a traced pass, which cannot skip the layer.

    A ``strength`` below 1 moves a sample's statistics only part of the way to its partner's.
    """

    box: th.Tensor | None
    partners: th.Tensor
    active: th.Tensor | None = None
    strength: th.Tensor | None = None

    def rule(self, whole: Moments, cropped: Moments) -> tuple[th.Tensor, th.Tensor]:
        scale = ((cropped.var[self.partners] + _CROSS_NORM_EPS) / (whole.var + _CROSS_NORM_EPS)).sqrt()
        mean = cropped.mean[self.partners]
        if self.strength is not None:
            mean_share = (_MEAN_LEAD * self.strength).clamp(max=_MAX_LEADING_SHARE).maximum(self.strength)
            scale, mean = scale**self.strength, whole.mean + mean_share * (mean - whole.mean)
        if self.active is None:
            return scale, mean
        return th.where(self.active, scale, 1.0), th.where(self.active, mean, whole.mean)


class CrossNorm(nn.Module):
    """
    Give each sample the channel means and deviations of another one (equation 3). The identity in eval mode.

    :param p: Probability of being active on a training pass
    :param crop: Take the partner's statistics from a random box instead of the whole map (equation 1 if False)
    :param rng: Source of all random draws. By default, a private generator seeded from torch's.
    """

    def __init__(self, p: float = 1.0, crop: bool = True, rng: np.random.Generator | None = None) -> None:
        super().__init__()
        self.p = as_number("p", p, high=1.0)
        self.crop = crop
        self.rng = default_rng(rng)

    def forward(self, x: th.Tensor) -> th.Tensor:
        styles = self._draw(x)
        return x if styles is None else restyle(x, styles.box, styles.rule)

    def extra_repr(self) -> str:
        return f"p={self.p}, crop={self.crop}"

    def _draw(self, x: th.Tensor, selected: th.Tensor | bool = True, valid: th.Tensor | None = None) -> _Styles | None:
        if not self.training:
            return None
        active, traced = (uniform(self.rng, (), x.device) < self.p) & selected, is_traced(x.device)
        if not traced and not active:
            return None
        box = draw_box(x.shape[-2], x.shape[-1], self.rng, x.device) if self.crop else None
        partners = to_device(uniform(self.rng, (len(x),), x.device).argsort(), x.device)
        if valid is not None:
            # Valid rows, in order, take the valid rows in shuffled order. The others pair among themselves.
            shuffled = partners[valid[partners].int().argsort(stable=True)]
            partners = partners.scatter(0, valid.int().argsort(stable=True), shuffled)
        return _Styles(box, partners, active if traced else None)


class _Gate(nn.Module):
    """For each channel, a linear map of (mean, std) squashed by a sigmoid."""

    def __init__(self, channels: int, batch_norm: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(th.zeros(2, channels))
        self.norm = nn.BatchNorm1d(channels) if batch_norm else None
        if batch_norm:
            nn.init.uniform_(self.weight, -(0.5**0.5), 0.5**0.5)

    def forward(self, mean: th.Tensor, std: th.Tensor, valid: th.Tensor | None) -> th.Tensor:
        logits = self.weight[0] * mean.flatten(1) + self.weight[1] * std.flatten(1)
        gate = 2 * logits.sigmoid() if self.norm is None else self._normalize(self.norm, logits, valid).sigmoid()
        return gate.view_as(mean)

    @staticmethod
    def _normalize(norm: nn.BatchNorm1d, x: th.Tensor, valid: th.Tensor | None) -> th.Tensor:
        """BatchNorm over the valid rows. With fewer than two of them, it uses its running statistics."""
        assert norm.running_mean is not None and norm.running_var is not None
        mean, var = norm.running_mean, norm.running_var
        if norm.training:
            weights = th.ones_like(x[:, :1]) if valid is None else valid[:, None].to(x.dtype)
            count = weights.sum()
            enough, count = count > 1, count.clamp(min=2)
            mean = th.where(enough, (weights * x).sum(0) / count, mean)
            var = th.where(enough, (weights * (x - mean).square()).sum(0) / count, var)
            with th.no_grad():
                # Without a momentum the average is cumulative, as in `torch.optim.swa_utils.update_bn`.
                rate = norm.momentum if norm.momentum is not None else 1 / norm.get_buffer("num_batches_tracked").add_(1)
                norm.running_mean.lerp_(mean.to(norm.running_mean), rate)
                unbiased = th.where(enough, var * count / (count - 1), var)
                norm.running_var.lerp_(unbiased.to(norm.running_var), rate)
        return (x - mean) * (var + norm.eps).rsqrt() * norm.weight + norm.bias


class SelfNorm(nn.Module):
    """
    Rescale each channel's mean and deviation by learned functions of the two (equation 2).

    :param channels: Number of channels
    :param n_gates: 1 shares a gate between mean and deviation, as the authors' code does; 2 is the paper's equation
    :param batch_norm: True is the published gate, ``sigmoid(BatchNorm(linear))``. False is ``2 * sigmoid(linear)``,
        which starts at 1 and acts the same in training and eval mode.
    """

    def __init__(self, channels: int, n_gates: int = 1, batch_norm: bool = True) -> None:
        super().__init__()
        check_choice("n_gates", n_gates, (1, 2))
        self.channels = as_count("channels", channels)
        self.gates = nn.ModuleList(_Gate(channels, batch_norm) for _ in range(n_gates))

    def forward(self, x: th.Tensor) -> th.Tensor:
        return restyle(x, None, lambda whole, _: self._rule(whole))

    def _rule(
        self, moments: Moments, valid: th.Tensor | None = None, strength: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor]:
        if moments.mean.shape[1] != self.channels:
            raise ValueError(f"SelfNorm was built for {self.channels} channels, but got {moments.mean.shape[1]}.")
        std = (moments.var + _SELF_NORM_EPS).sqrt()
        gates = [gate(moments.mean, std, valid) for gate in self.gates]
        if strength is not None:
            gates = [1 + strength * (gate - 1) for gate in gates]
        return gates[0], gates[-1] * moments.mean


class CNSN(nn.Module):
    """
    :class:`CrossNorm` then :class:`SelfNorm`, fused into one pass over the features.

    Paper: https://arxiv.org/abs/2306.00656

    :param channels: Number of channels
    :param p: See :class:`CrossNorm`
    :param crop: See :class:`CrossNorm`
    :param n_gates: See :class:`SelfNorm`
    :param batch_norm: See :class:`SelfNorm`
    :param cross_norm: False leaves CrossNorm out
    :param self_norm: False leaves SelfNorm out
    :param rng: See :class:`CrossNorm`
    """

    # An encoder sets this for one pass. At 0 the layer changes nothing, and None is the same as 1.
    _strength: th.Tensor | None = None

    def __init__(
        self,
        channels: int,
        p: float = 1.0,
        crop: bool = True,
        n_gates: int = 1,
        batch_norm: bool = True,
        cross_norm: bool = True,
        self_norm: bool = True,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__()
        self.cross_norm = CrossNorm(p, crop, rng) if cross_norm else None
        self.self_norm = SelfNorm(channels, n_gates, batch_norm) if self_norm else None
        # An encoder sets these for one pass: whether CrossNorm may be drawn, and which rows are not padding.
        self._selected: th.Tensor | bool = True
        self._valid: th.Tensor | None = None

    def forward(self, x: th.Tensor) -> th.Tensor:
        styles = None if self.cross_norm is None else self.cross_norm._draw(x, self._selected, self._valid)
        if styles is not None:
            return restyle(x, styles.box, partial(self._rule, styles=styles._replace(strength=self._strength)))
        self_norm = self.self_norm
        if self_norm is None:
            return x
        return restyle(x, None, lambda whole, _: self_norm._rule(whole, self._valid, self._strength))

    def _rule(self, whole: Moments, cropped: Moments, styles: _Styles) -> tuple[th.Tensor, th.Tensor]:
        scale, mean = styles.rule(whole, cropped)
        if self.self_norm is None:
            return scale, mean
        gate, mean = self.self_norm._rule(Moments(mean, scale.square() * whole.var), self._valid, self._strength)
        return gate * scale, mean
