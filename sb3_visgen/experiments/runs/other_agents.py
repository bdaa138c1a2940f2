"""An agent that is no model file of an SB3 algorithm: a file of PyTorch or ONNX, or an object in the user's code."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import get_device
from torch import nn

from sb3_visgen.adapters.policies import FAMILIES
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.user_code import resolve
from sb3_visgen.storage.marks import marked_class
from sb3_visgen.storage.media import reading

_TORCH_SUFFIXES, _ONNX_SUFFIX = (".pt", ".pth"), ".onnx"


def _is_file_name(path: Path) -> bool:
    return path.suffix.lower() in (*_TORCH_SUFFIXES, _ONNX_SUFFIX)


def is_other_agent(path: Path) -> bool:
    names_an_object = ":" in path.name and not path.exists() and not path.with_name(f"{path.name}.zip").exists()
    return _is_file_name(path) or names_an_object


def _bare_policy(path: Path, device: th.device) -> BasePolicy:
    """The file of a policy's ``save`` does not name its class. Unless it is ours, the weights tell which of SB3's it is."""
    kinds: list[Any] = [kind for kind in FAMILIES if issubclass(kind, BasePolicy)]
    if name := marked_class(path):
        with suppress(ImportError):
            kinds.insert(0, resolve(name))
    for kind in kinds:
        with suppress(TypeError, RuntimeError, AssertionError, AttributeError):  # Its arguments or weights are another's.
            return kind.load(path, device)
    raise ValueError(f"{path} holds a policy of none of SB3's own classes. Load it in a script, and name it as file.py:name.")


def _torch_agent(path: Path, device: th.device) -> Any:
    with reading(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*looks like a TorchScript archive")
        content = th.load(path, device, weights_only=False)
    if isinstance(content, dict) and content.keys() == {"data", "state_dict"}:
        return _bare_policy(path, device)
    if not isinstance(content, nn.Module):
        raise ValueError(
            f"{path} holds a {type(content).__name__}, and no whole module. If those are its weights, load them into the "
            "module in a script, and name that as file.py:name."
        )
    return content.to(device)


class OtherAgent(Agent):
    """For an object in the user's code, ``model_path`` is its name: ``module:name`` or ``file.py:name``."""

    @classmethod
    def find(cls, path: Path) -> "OtherAgent":
        if _is_file_name(path) and not path.is_file():
            raise FileNotFoundError(f"{path} does not exist.")
        return cls.of_file(path)

    @property
    def base_path(self) -> Path:
        return self.model_path if _is_file_name(self.model_path) else Path(self.model_path.name.rpartition(":")[2] + ".pt")

    def load(self, device: str = "auto") -> Any:
        if not _is_file_name(self.model_path):
            return resolve(str(self.model_path), must_be_callable=False)
        is_onnx = self.model_path.suffix.lower() == _ONNX_SUFFIX
        return self.model_path if is_onnx else _torch_agent(self.model_path, get_device(device))

    def robust_copy(self, model_path: Path | None = None) -> "OtherAgent":
        path = model_path or self.base_path.with_name(f"{self.base_path.stem}_robust.pt")
        if path.suffix not in _TORCH_SUFFIXES:
            raise ValueError(
                f"The copy of this agent is a PyTorch file, so --output must end in .pt, unlike {path.name}. "
                "`sb3-visgen export` turns that into ONNX."
            )
        return OtherAgent.of_file(path)
