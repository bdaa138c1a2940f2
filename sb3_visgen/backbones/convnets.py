"""The built-in backbones. Module names become state-dict keys, so they are a stored format."""

import os
import pkgutil
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch as th
from torch import nn

from sb3_visgen.backbones.pretrained import TimmBackbone, import_timm

# Wraps the convolution that opens a stage with whatever a method puts around it.
ConvBlock = Callable[[nn.Conv2d], OrderedDict[str, nn.Module]]


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv0 = nn.Conv2d(channels, channels, 3, padding=1)
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: th.Tensor) -> th.Tensor:
        return x + self.conv1(self.conv0(x.relu()).relu_())


def _stage(block: OrderedDict[str, nn.Module], **rest: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(block, **rest))


def _nature(channels: int, block: ConvBlock) -> list[nn.Sequential]:
    shapes = [(channels, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]
    return [_stage(block(nn.Conv2d(*shape)), relu=nn.ReLU(inplace=True)) for shape in shapes]


def _impala(channels: int, block: ConvBlock) -> list[nn.Sequential]:
    stages = [
        _stage(block(nn.Conv2d(n_in, n, 3, padding=1)), pool=nn.MaxPool2d(3, 2, 1), res0=_Residual(n), res1=_Residual(n))
        for n_in, n in [(channels, 16), (16, 32), (32, 32)]
    ]
    stages[-1].add_module("relu", nn.ReLU(inplace=True))
    return stages


def _drqv2(channels: int, block: ConvBlock, depth: int = 4) -> list[nn.Sequential]:
    shapes = [(channels, 32, 3, 2)] + [(32, 32, 3, 1)] * (depth - 1)
    return [_stage(block(nn.Conv2d(*shape)), relu=nn.ReLU(inplace=True)) for shape in shapes]


def _drq(channels: int, block: ConvBlock) -> list[nn.Sequential]:
    stages = _drqv2(channels, block, depth=11)
    del stages[-1].relu
    return stages


def _relu_head(n_in: int, n_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_in, n_out), nn.ReLU())


def _pieg_head(n_in: int, n_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_in, n_out), nn.LayerNorm(n_out))


def layer_norm_head(n_in: int, n_out: int) -> nn.Module:
    """The projection that DrQ and DrQ-v2 put after their convolutions."""
    return nn.Sequential(nn.Linear(n_in, n_out), nn.LayerNorm(n_out), nn.Tanh())


@dataclass(frozen=True)
class Backbone:
    """
    A convolutional architecture.

    :param stages: Builds its stages from the number of input channels, or None for a frozen ResNet or a ``network``
    :param head: Builds the layer from the flattened maps to the features
    :param features_dim: The published number of features
    :param min_size: Smallest image side that leaves a map
    :param offset: Subtracted from the [0, 1] image
    :param cross_norm_p: The CNSN paper's probability that each CrossNorm is active
    :param n_active: The CNSN paper's number of active CrossNorm layers, if not all
    :param pooled: Average each map instead of flattening it
    :param channels_last: Keep the maps in that memory format, where it is measurably faster
    :param network: Builds a network from elsewhere, from the number of input channels
    """

    stages: Callable[[int, ConvBlock], list[nn.Sequential]] | None
    head: Callable[[int, int], nn.Module]
    features_dim: int
    min_size: int
    offset: float = 0.0
    cross_norm_p: float = 1.0
    n_active: int | None = None
    pooled: bool = False
    channels_last: bool = False
    network: Callable[[int], nn.Module] | None = None


BACKBONES = {
    "nature": Backbone(_nature, _relu_head, 512, min_size=36, cross_norm_p=0.5),
    "impala": Backbone(_impala, _relu_head, 256, min_size=1, cross_norm_p=0.5, channels_last=True),
    "impala_pooled": Backbone(_impala, _relu_head, 256, min_size=1, cross_norm_p=0.5, pooled=True, channels_last=True),
    "drq": Backbone(_drq, layer_norm_head, 100, min_size=43, n_active=5, channels_last=True),
    "drqv2": Backbone(_drqv2, layer_norm_head, 50, min_size=15, offset=0.5, channels_last=True),
    "resnet18": Backbone(None, _pieg_head, 1024, min_size=16, offset=0.5),
    "resnet50": Backbone(None, _pieg_head, 1024, min_size=16, offset=0.5),
}


def find_backbone(
    backbone: str | type[nn.Module], kwargs: Mapping[str, Any], pretrained: bool | str | os.PathLike
) -> Backbone:
    """From one of our names, one of timm's, a class or its dotted path."""
    network: Any = backbone
    if isinstance(backbone, str):
        name = backbone.removeprefix("timm/")
        if backbone in BACKBONES:
            if kwargs:
                raise ValueError(f"The {backbone} backbone takes no `backbone_kwargs`.")
            return BACKBONES[backbone]
        if name != backbone or (find_spec("timm") and import_timm(name).is_model(name)):
            network = partial(TimmBackbone, name=name, pretrained=pretrained)
        elif "." in backbone:
            network = pkgutil.resolve_name(backbone)
    if not callable(network) or isinstance(network, nn.Module):
        raise ValueError(f"Unknown backbone {backbone!r}. Choose from: {', '.join(BACKBONES)}; a class; or a CNN of timm.")
    return Backbone(None, _relu_head, 512, min_size=1, cross_norm_p=0.5, network=partial(network, **kwargs))
