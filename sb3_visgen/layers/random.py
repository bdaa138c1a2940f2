"""The random layers of Lee et al. 2020, "Network Randomization: A Simple Technique for Generalization in Deep RL"."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_visgen.checks import as_count, as_number
from sb3_visgen.devices import is_traced, to_device
from sb3_visgen.layers.row_kernels import convolve_rows
from sb3_visgen.randomness import default_rng, normal, uniform


class RandomLayer(nn.Module, ABC):
    """
    A layer whose weights are drawn and never trained or saved.

    Like dropout, it draws anew on each training pass and is the identity in eval mode. While ``weight`` is set,
    to a result of :meth:`sample`, it applies that draw in both modes instead.
    """

    def __init__(self, clean_prob: float, rng: np.random.Generator | None) -> None:
        super().__init__()
        self.clean_prob = as_number("clean_prob", clean_prob, high=1.0)
        self.rng = default_rng(rng)
        # Neither parameter nor buffer: optimizers, initialisers, Polyak averaging and checkpoints must not see it.
        self.weight: th.Tensor | None = None

    def sample(self, n: int = 1, rng: np.random.Generator | None = None) -> th.Tensor:
        """Draw ``n`` weights. A layer holding them applies weight ``i % n`` to row ``i`` of a batch."""
        return self._draw(n, rng or self.rng, th.device("cpu")).float()

    def forward(self, x: th.Tensor) -> th.Tensor:
        weight = self.weight
        if weight is None:
            if not self.training or self.clean_prob == 1:
                return x
            clean = uniform(self.rng, (), x.device) < self.clean_prob
            if not is_traced(x.device) and clean:
                return x
            weight = th.where(clean, self.identity(clean.device), self._draw(1, self.rng, x.device).float())
        weight = to_device(weight.to(x.dtype), x.device)
        if len(weight) not in (1, len(x)):
            weight = weight[th.arange(len(x), device=x.device) % len(weight)]
        # With so few channels, half precision is no faster, and would change what should stay clean.
        with th.autocast(x.device.type, enabled=False):
            return self._transform(x, weight)

    @abstractmethod
    def identity(self, device: th.device) -> th.Tensor:
        """The weight that changes nothing."""

    @abstractmethod
    def _draw(self, n: int, rng: np.random.Generator, device: th.device) -> th.Tensor: ...

    @abstractmethod
    def _transform(self, x: th.Tensor, weight: th.Tensor) -> th.Tensor: ...


class RandomConv(RandomLayer):
    """
    A same-size, bias-free convolution with Xavier-normal weights.

    The input may stack several frames of ``channels`` each. One kernel serves them all and never mixes them.
    In training mode a kernel is drawn per pass, and in eval mode the layer is the identity. To hold a kernel in
    both modes, set ``layer.weight = layer.sample()``; set it to None to release it.

    Paper: https://arxiv.org/abs/1910.05396

    :param channels: Channels of one frame
    :param kernel_size: Side of the kernel, an odd number
    :param clean_prob: Probability that a training pass is left unchanged
    :param mask: ``(top, left, height, width)`` of a region that is left unchanged
    :param residual: Return ``x + conv(x)`` (Appendix D)
    :param kernel_fans: Count the kernel's area in Xavier's fans, as the authors' code does.
        False is the paper's formula, whose deviation is ``kernel_size`` times larger.
    :param gain: Multiplies the deviation
    :param kept_channels: Further channels at the end of each frame, such as depth, that are left unchanged
    :param rng: Source of all random draws. By default, a private generator seeded from torch's.
    """

    def __init__(
        self,
        channels: int = 3,
        kernel_size: int = 3,
        clean_prob: float = 0.1,
        mask: Sequence[int] | None = None,
        residual: bool = False,
        kernel_fans: bool = True,
        gain: float = 1.0,
        kept_channels: int = 0,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(clean_prob, rng)
        if as_count("kernel_size", kernel_size) % 2 == 0:
            raise ValueError(f"`kernel_size` must be odd, so that the image keeps its place, got {kernel_size}.")
        if mask is not None and np.shape(mask) != (4,):
            raise ValueError(f"`mask` must be (top, left, height, width), got {mask!r}.")
        self.channels = as_count("channels", channels)
        self.kernel_size = kernel_size
        self.mask = None if mask is None else tuple(as_count("mask", value, minimum=0) for value in mask)
        self.residual = residual
        self.kept_channels = as_count("kept_channels", kept_channels, minimum=0)
        self.std = as_number("gain", gain) * channels**-0.5 / (kernel_size if kernel_fans else 1)

    def extra_repr(self) -> str:
        return f"{self.channels}, kernel_size={self.kernel_size}, mask={self.mask}, residual={self.residual}"

    def identity(self, device: th.device) -> th.Tensor:
        size = self.channels + self.kept_channels
        return F.pad(th.eye(size, device=device)[None, :, :, None, None], [self.kernel_size // 2] * 4)

    def _draw(self, n: int, rng: np.random.Generator, device: th.device) -> th.Tensor:
        noise = self.std * normal(rng, (n, self.channels, self.channels, self.kernel_size, self.kernel_size), device)
        weight = self.identity(noise.device).repeat(n, 1, 1, 1, 1)
        random = weight[:, : self.channels, : self.channels]
        random.copy_(random + noise if self.residual else noise)
        return weight

    def _transform(self, x: th.Tensor, weight: th.Tensor) -> th.Tensor:
        n_kernels, size = weight.shape[:2]
        if x.dim() != 4 or x.shape[1] % size:
            raise ValueError(f"Expected (batch, a multiple of {size} channels, height, width), got {tuple(x.shape)}.")
        border = self.kernel_size // 2
        if n_kernels == 1:
            frames = F.conv2d(x.reshape(-1, size, *x.shape[2:]), weight[0], padding=border)
        else:
            frames = convolve_rows(F.pad(x, [border] * 4).unflatten(1, (-1, size)), weight)
        out = frames.reshape(x.shape)
        if self.mask is not None:
            top, left, height, width = self.mask
            region = (..., slice(top, top + height), slice(left, left + width))
            out[region] = x[region]
        return out


class RandomDiagonal(RandomLayer):
    """
    Multiply each entry of a state vector by its own uniform factor (Appendix J). It draws like :class:`RandomConv`.

    :param size: Length of the vector
    :param low: Smallest factor
    :param high: Largest factor
    :param clean_prob: Probability that a training pass is left unchanged
    :param rng: Source of all random draws. By default, a private generator seeded from torch's.
    """

    def __init__(
        self, size: int, low: float = 0.8, high: float = 1.2, clean_prob: float = 0.1, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(clean_prob, rng)
        self.size = as_count("size", size)
        self.low = as_number("low", low)
        self.high = as_number("high", high, low=self.low)

    def extra_repr(self) -> str:
        return f"{self.size}, low={self.low}, high={self.high}"

    def identity(self, device: th.device) -> th.Tensor:
        return th.ones(1, self.size, device=device)

    def _draw(self, n: int, rng: np.random.Generator, device: th.device) -> th.Tensor:
        return self.low + (self.high - self.low) * uniform(rng, (n, self.size), device)

    def _transform(self, x: th.Tensor, weight: th.Tensor) -> th.Tensor:
        return x * weight


def random_layers(network: nn.Module) -> list[RandomLayer]:
    return [module for module in network.modules() if isinstance(module, RandomLayer)]
