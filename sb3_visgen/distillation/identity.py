"""What a checkpoint's states and labels came from, and so must be the same for a call to go on from it."""

import hashlib
import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from torch import nn

from sb3_visgen.envs.vec_layers import attribute
from sb3_visgen.evaluation.episodes import SeedEachEpisode
from sb3_visgen.evaluation.evaluate import describe_env
from sb3_visgen.observations.entries import to_entries

# Arguments that leave the task as it is
_INCIDENTAL = ("render_mode", "seed", "host", "port")


def _digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def digest_weights(network: nn.Module) -> str:
    return _digest(*(weights.detach().float().cpu().numpy() for weights in network.parameters()))


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | None)


def _kept_arguments(layer: gym.Env) -> dict[str, Any]:
    """The plain attributes of an env or a wrapper that are named after a parameter of its constructor."""
    parameters = inspect.signature(type(layer).__init__).parameters
    attributes = {name.lstrip("_"): value for name, value in vars(layer).items()}
    return {name: value for name, value in attributes.items() if name in parameters and _is_plain(value)}


def _env_arguments(venv: VecEnv, source: Any) -> dict[str, Any]:
    """Those given to ``gym.make`` or to a ``partial``, and those that an env in this process and its wrappers have kept."""
    spec = attribute(venv, "spec")
    arguments = getattr(spec, "kwargs", {}) | getattr(source, "keywords", {})
    if isinstance(venv.unwrapped, DummyVecEnv):
        layer = venv.unwrapped.envs[0]
        while isinstance(layer, gym.Wrapper):
            if not isinstance(layer, Monitor | SeedEachEpisode):  # We add these, and they are no part of the task.
                arguments |= _kept_arguments(layer)
            layer = layer.env
        if spec is None:
            arguments |= _kept_arguments(layer)
    return {name: value for name, value in arguments.items() if name not in _INCIDENTAL}


def describe_origin(venv: VecEnv, source: Any, seed: int) -> dict[str, Any]:
    """:param source: The env as it was passed, which may be the function that made it"""
    venv.seed(seed)
    venv.reset()  # Each episode may overwrite an attribute that has an argument's name.
    origin = {
        "env": describe_env(venv),
        "set of env arguments": _env_arguments(venv, source),
        "n_envs": venv.num_envs,
        "vec_normalize": None,
    }
    normalize = unwrap_vec_normalize(venv)
    if normalize is not None and normalize.norm_obs:
        origin["vec_normalize"] = _digest(*(moments.mean for moments in to_entries(normalize.obs_rms).values()))
    return origin
