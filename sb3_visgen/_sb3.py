"""Questions about Stable-Baselines3's objects that several parts of the package ask."""

import inspect
import io
import json
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import torch as th
from sb3_contrib import TRPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from torch.distributions import Distribution, kl_divergence

from sb3_visgen._files import replacing

Model = TypeVar("Model", bound=BaseAlgorithm)


def is_trpo(model: object) -> bool:
    return isinstance(model, TRPO)


def trpo_update_number() -> int | None:
    """The number of the TRPO update that is calling, if one is. SB3 tells an extractor nothing about its algorithm."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not TRPO.train.__code__:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["self"]._n_updates


def is_recurrent(policy: object) -> bool:
    return isinstance(policy, RecurrentActorCriticPolicy)


def load_without_replay(algo: type[Model], file: Any, device: th.device | str) -> Model:
    """Load a model to act or to be saved again. SB3 would allocate its whole replay buffer, which may not fit here."""
    size = read_model_data(file).get("buffer_size")
    if size is None:
        return algo.load(file, device=device)
    model = algo.load(file, device=device, buffer_size=1)
    vars(model).update(buffer_size=size, replay_buffer=None)
    return model


def model_bytes(model: BaseAlgorithm) -> bytes:
    """A model's file. Written straight to a full disk, it would raise a RuntimeError of torch's that does not say so."""
    model.save(file := io.BytesIO())
    return file.getvalue()


def save_model(model: BaseAlgorithm, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_bytes(model_bytes(model))


def read_model_data(file: Any) -> dict[str, Any]:
    """The attributes in a model file, without unpickling any."""
    try:
        with zipfile.ZipFile(file) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{file} is not a whole Stable-Baselines3 model file: {error}") from error


def check_not_nested(callback: BaseCallback) -> None:
    if callback.parent is not None:
        raise ValueError(
            f"{type(callback).__name__} is nested in {type(callback.parent).__name__}, which does not tell it when rollouts "
            "start. Pass it to `learn()` directly, or in the list of callbacks."
        )


def torch_distributions(distribution: Any) -> list[Distribution]:
    """The torch distributions inside one of SB3's, which is itself overwritten by the policy's next call."""
    parts = getattr(distribution, "distributions", None) or distribution.distribution
    return list(parts) if isinstance(parts, list) else [parts]


def divergence(first: list[Distribution], second: list[Distribution]) -> th.Tensor:
    """KL(first || second) of each row, summed over the parts of an action."""
    parts = (kl_divergence(p, q) for p, q in zip(first, second, strict=True))
    return th.stack([part.reshape(len(part), -1).sum(1) for part in parts]).sum(0)


def q_values(policy: Any, observations: Any) -> th.Tensor | None:
    """The value of each action under a DQN or QR-DQN policy, or None for other policies."""
    if hasattr(policy, "quantile_net"):
        return policy.quantile_net(observations).mean(1)
    return policy.q_net(observations) if hasattr(policy, "q_net") else None
