"""PIE-G's encoder: the first stages of a frozen ImageNet ResNet (Yuan et al. 2022)."""

import os
from collections import OrderedDict
from importlib.util import find_spec
from typing import Any

import torch as th
from torch import nn

_KEPT = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2")


def _read_checkpoint(path: str | os.PathLike) -> dict[str, th.Tensor]:
    """Weights under torchvision's keys, possibly under ``state_dict`` and with a ``module.`` prefix."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"The ResNet checkpoint {os.fspath(path)} does not exist. Set `pretrained` to its path.")
    try:
        checkpoint = th.load(path, map_location="cpu", weights_only=True)
        return {key.removeprefix("module."): value for key, value in checkpoint.get("state_dict", checkpoint).items()}
    except Exception as error:  # Unpickling raises many types.
        raise ValueError(f"Cannot read {os.fspath(path)} as a checkpoint of plain tensors: {error}") from error


class FrozenResNet(nn.Module):
    """
    Encodes each RGB frame by itself, and returns all maps but the oldest with their successive differences.

    The pretrained weights are read at first use, unless a saved state has brought them. So an agent loads without
    the network or the checkpoint, and a policy's own initialisation cannot overwrite them.

    :param name: ``resnet18`` or ``resnet50``
    :param pretrained: True for timm's ImageNet weights, the path of a checkpoint, or False for random weights
    """

    has_weights: th.Tensor

    def __init__(self, name: str, pretrained: bool | str | os.PathLike) -> None:
        super().__init__()
        if find_spec("timm") is None:
            raise ImportError(f'The {name} backbone needs timm: pip install ".[pieg]" in the repository.')
        import timm

        self._name, self._pretrained = name, pretrained
        resnet = timm.create_model(name, zero_init_last=False)
        self.resnet = nn.Sequential(OrderedDict((part, getattr(resnet, part)) for part in _KEPT))
        self.register_buffer("has_weights", th.tensor(pretrained is False))
        self._pending = pretrained is not False  # Mirrors the buffer, which a GPU could not read without waiting.

    def load_pretrained(self) -> None:
        if not self._pending:
            return
        if isinstance(self._pretrained, bool):
            import timm

            with th.random.fork_rng([]):
                weights = timm.create_model(f"{self._name}.a1_in1k", pretrained=True).state_dict()
        else:
            weights = _read_checkpoint(self._pretrained)
        # Other keys are deeper layers, or CNSN layers that the paper leaves inactive.
        wanted = {key: value.shape for key, value in self.resnet.state_dict().items() if "num_batches" not in key}
        wrong = [key for key, shape in wanted.items() if getattr(weights.get(key), "shape", None) != shape]
        if wrong:
            raise ValueError(f"{self._pretrained} is no {self._name} checkpoint: {wrong[0]} is missing or has another shape.")
        self.resnet.load_state_dict({key: weights[key] for key in wanted}, strict=False)
        self.has_weights.fill_(True)
        self._pending = False

    def output_shape(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        if channels % 3:
            raise ValueError(f"The {self._name} backbone needs RGB frames, got {channels} channels.")
        n_maps = max(2 * (channels // 3 - 1), 1)
        return n_maps * (128 if self._name == "resnet18" else 512), -(-height // 8), -(-width // 8)

    def forward(self, images: th.Tensor) -> th.Tensor:
        self.load_pretrained()
        # Frozen by giving it no gradient: TRPO fails on parameters that do not require one.
        with th.set_grad_enabled(th.is_grad_enabled() and images.requires_grad):
            maps = self.resnet(images.reshape(-1, 3, *images.shape[2:])).unflatten(0, (len(images), -1))
        if maps.shape[1] > 1:
            maps = th.cat([maps[:, 1:], maps[:, 1:] - maps[:, :-1]], dim=1)
        return maps.flatten(1, 2)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._pending = not self.has_weights.item()
