"""Ask an env's wrappers what one frame of a stack is, as three grey frames have the shape of one RGB frame."""

from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from sb3_visgen.observations.entries import space_shapes, to_entries

Wrapper = TypeVar("Wrapper", bound=VecEnvWrapper)

# The channels of a stacked image, and those of a frame in it. Stacks of RGB are told by their shape alone.
_FRAME_CHANNELS = {1: 1, 2: 1, 4: 4}
# SB3's wrappers that prepare frames for a policy, and those that only watch
_PREPARING = (VecFrameStack, VecNormalize, VecTransposeImage)
_WATCHING = (VecMonitor, VecCheckNan)


def copy_wrapper(wrapper: Wrapper) -> Wrapper:
    """A shallow copy. ``copy.copy`` would go through the pickling of ``VecNormalize``, which drops its env."""
    twin = object.__new__(type(wrapper))
    vars(twin).update(vars(wrapper))
    return twin


def split_off_preparation(env: Any) -> tuple[Any, list[VecEnvWrapper]]:
    """The env that gives the frames, and the wrappers that prepare them for a policy, innermost first."""
    outer: list[VecEnvWrapper] = []
    while isinstance(env, _PREPARING + _WATCHING) and isinstance(env.venv, VecEnv):
        outer.append(env)
        env = env.venv
    while outer and isinstance(outer[-1], _WATCHING):
        env = outer.pop()
    return env, outer[::-1]


def _frame_in_gymnasium_stack(env: Any) -> dict[str, Any]:
    """An observation as it goes into the ``FrameStackObservation`` of a plain env or an innermost VecEnv, if there is one."""
    stack = gym.wrappers.FrameStackObservation
    if isinstance(env, DummyVecEnv):
        env = env.envs[0]
    if isinstance(env, gym.Env):
        return to_entries(env.get_wrapper_attr("padding_value")) if is_wrapped(env, stack) else {}
    # A model keeps its env after that has been closed.
    answers = isinstance(env, SubprocVecEnv) and not env.waiting and env.processes[0].is_alive()
    return to_entries(env.get_attr("padding_value", 0)[0]) if answers and env.env_is_wrapped(stack, 0)[0] else {}


def _three_axes(env: Any) -> dict[str, tuple[int, ...]]:
    return {key: shape for key, shape in space_shapes(env.observation_space).items() if shape and len(shape) == 3}


def stacked_frame_channels(env: Any) -> dict[str, int]:
    """The channels of one frame, for each image of a plain env or a ``VecEnv`` whose wrappers tell them."""
    if env is None:
        return {}
    shapes = _three_axes(env)
    if not (isinstance(env, VecEnvWrapper) and isinstance(env.venv, VecEnv)):
        frames = _frame_in_gymnasium_stack(env) if shapes else {}
        return {key: 1 for key in shapes if key in frames and np.squeeze(frames[key]).ndim == 2}

    inner_shapes, inner = _three_axes(env.venv), stacked_frame_channels(env.venv)
    if isinstance(env, VecFrameStack) and env.stacked_obs.n_stack > 1:
        channels = {key: min(shape) for key, shape in inner_shapes.items()}
        return {key: _FRAME_CHANNELS[count] for key, count in channels.items() if count in _FRAME_CHANNELS} | inner
    # Another wrapper may transpose or resize a stack. One that changes its channels has made something else of it.
    return {key: count for key, count in inner.items() if key in shapes and min(shapes[key]) == min(inner_shapes[key])}


def keep_frame_channels(model: Any, env: Any) -> None:
    """Note what the wrappers tell, as a model is saved without them. It still loads without this package."""
    if found := stacked_frame_channels(env):
        vars(model)["stacked_frame_channels"] = found


def kept_frame_channels(model: Any) -> dict[str, int]:
    return getattr(model, "stacked_frame_channels", {})
