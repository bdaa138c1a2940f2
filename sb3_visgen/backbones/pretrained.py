"""timm's networks, and PIE-G's frozen ResNet."""

import math
import os
from collections import OrderedDict
from importlib.util import find_spec
from typing import Any

import torch as th
from torch import nn


def import_timm(backbone: str) -> Any:
    if find_spec("timm") is None:
        raise ImportError(f'The {backbone} backbone needs timm: pip install ".[pieg]" in the repository.')
    import timm

    return timm


def _read_checkpoint(path: str | os.PathLike) -> dict[str, th.Tensor]:
    """Weights under torchvision's keys, possibly under ``state_dict`` and with a ``module.`` prefix."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"The checkpoint {os.fspath(path)} does not exist. Set `pretrained` to its path.")
    try:
        checkpoint = th.load(path, map_location="cpu", weights_only=True)
        return {key.removeprefix("module."): value for key, value in checkpoint.get("state_dict", checkpoint).items()}
    except Exception as error:  # Unpickling raises many types.
        raise ValueError(f"Cannot read {os.fspath(path)} as a checkpoint of plain tensors: {error}") from error


class Pretrained(nn.Module):
    """
    Reads the weights of its one child at first use, unless a saved state has brought them.

    So an agent loads without the network or the checkpoint, and a policy's own initialisation cannot overwrite them.

    :param name: timm's name of the model
    :param pretrained: True for timm's weights, the path of a checkpoint, or False for random weights
    :param options: Arguments of ``timm.create_model``
    """

    has_weights: th.Tensor

    def __init__(self, name: str, pretrained: bool | str | os.PathLike, **options: Any) -> None:
        super().__init__()
        self._name, self._pretrained, self._options = name, pretrained, options
        self.register_buffer("has_weights", th.tensor(pretrained is False))
        self._pending = pretrained is not False  # Mirrors the buffer, which a GPU could not read without waiting.

    def _create(self, pretrained: bool = False) -> Any:
        return import_timm(self._name).create_model(self._name, pretrained, features_only=True, **self._options)

    def load_pretrained(self) -> None:
        if not self._pending:
            return
        with th.random.fork_rng([]):
            source = self._pretrained
            weights = self._create(source).state_dict() if isinstance(source, bool) else _read_checkpoint(source)
        # Other keys are deeper layers, or CNSN layers that the paper leaves inactive.
        network = next(self.children())
        wanted = {key: value.shape for key, value in network.state_dict().items() if "num_batches" not in key}
        wrong = [key for key, shape in wanted.items() if getattr(weights.get(key), "shape", None) != shape]
        if wrong:
            raise ValueError(f"{self._pretrained} is no {self._name} checkpoint: {wrong[0]} is missing or has another shape.")
        network.load_state_dict({key: weights[key] for key in wanted}, strict=False)
        self.has_weights.fill_(True)
        self._pending = False

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._pending = not self.has_weights.item()


class TimmBackbone(Pretrained):
    """A trainable CNN of timm, on all frames at once, with the input scaling that its weights expect."""

    def __init__(self, in_channels: int, name: str, pretrained: bool | str | os.PathLike, **options: Any) -> None:
        super().__init__(name, pretrained, in_chans=in_channels, **options)
        self.network = self._create()
        # timm may have flattened the names of nested stages.
        names, modules = self.network.feature_info.module_name(), dict(self.network.named_modules())
        self.stage_names = [f"network.{name if name in modules else name.replace('.', '_')}" for name in names]
        scaling = th.tensor([self.network.default_cfg[key] for key in ("mean", "std")])
        scaling = scaling.repeat(1, in_channels // 3) if in_channels % 3 == 0 else scaling.mean(1, keepdim=True)
        self.register_buffer("scaling", scaling[..., None, None], persistent=False)

    def forward(self, images: th.Tensor) -> th.Tensor:
        self.load_pretrained()
        mean, std = self.get_buffer("scaling")
        return self.network((images - mean) / std)[-1]


class FrozenResNet(Pretrained):
    """PIE-G's encoder. It encodes each RGB frame by itself, and returns all maps but the oldest with their differences."""

    def __init__(self, name: str, pretrained: bool | str | os.PathLike) -> None:
        super().__init__(f"{name}.a1_in1k", pretrained, out_indices=[2], zero_init_last=False)
        self.resnet = nn.Sequential(OrderedDict(self._create().named_children()))

    def output_shape(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        if channels % 3:
            raise ValueError(f"The {self._name} backbone needs RGB frames, got {channels} channels.")
        n_maps = max(2 * (channels // 3 - 1), 1)
        return n_maps * (128 if self._name.startswith("resnet18") else 512), math.ceil(height / 8), math.ceil(width / 8)

    def forward(self, images: th.Tensor) -> th.Tensor:
        self.load_pretrained()
        # Frozen by giving it no gradient: TRPO fails on parameters that do not require one.
        with th.set_grad_enabled(th.is_grad_enabled() and images.requires_grad):
            maps = self.resnet(images.reshape(-1, 3, *images.shape[2:]))
        # `len` or `unflatten` would fix an export's batch size.
        maps = maps.reshape(-1, images.shape[1] // 3, *maps.shape[1:])
        if maps.shape[1] > 1:
            maps = th.cat([maps[:, 1:], maps[:, 1:] - maps[:, :-1]], dim=1)
        return maps.flatten(1, 2)
