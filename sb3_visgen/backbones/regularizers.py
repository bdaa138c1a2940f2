"""The regularisers that both papers compare with."""

from collections import OrderedDict

import torch as th
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize


class _SpectralNorm(nn.Module):
    """
    Divides a kernel by its largest singular value.

    Not PyTorch's own: SB3 copies only buffers named ``running_*`` to target networks, whose estimate would go stale.
    """

    running_u: th.Tensor

    def __init__(self, weight: th.Tensor) -> None:
        super().__init__()
        self.register_buffer("running_u", th.linalg.svd(weight.detach().flatten(1), full_matrices=False).U[:, 0].clone())

    def forward(self, weight: th.Tensor) -> th.Tensor:
        matrix = weight.flatten(1)
        if self.training:
            with th.no_grad():
                self.running_u.copy_(F.normalize(matrix @ (self.running_u @ matrix), dim=0))
        return weight / (self.running_u.clone() @ matrix).norm()


class _BatchNorm(nn.BatchNorm2d):
    """Uses its running statistics for a single value per channel, where PyTorch's raises."""

    def forward(self, x: th.Tensor) -> th.Tensor:
        if x.numel() == x.shape[1]:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


def regularize(network: nn.Module, dropout: float, batch_norm: bool, spectral_norm: bool) -> None:
    """Put BatchNorm and dropout after each convolution, and spectral norm on the second to fourth."""
    convs = [(name, module) for name, module in network.named_modules() if isinstance(module, nn.Conv2d)]
    for index, (name, conv) in enumerate(convs):
        if spectral_norm and 1 <= index <= 3:
            parametrize.register_parametrization(conv, "weight", _SpectralNorm(conv.weight))
        layers: OrderedDict[str, nn.Module] = OrderedDict(conv=conv)
        if batch_norm:
            layers["norm"] = _BatchNorm(conv.out_channels)
        if dropout:
            layers["dropout"] = nn.Dropout(dropout)
        if len(layers) > 1:
            network.set_submodule(name, nn.Sequential(layers))
