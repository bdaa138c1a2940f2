"""Work with the wrappers of any ``VecEnv``, including adapters around native pools."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_visgen.adapters.frame_stacks import copy_wrapper, split_off_preparation
from sb3_visgen.patching import patch

# What calling a method raises if an adapter or its pool has left it out, or gives it other arguments
_LEFT_OUT = (AttributeError, NotImplementedError, TypeError)


def layers(venv: Any) -> Iterator[VecEnvWrapper]:
    """The wrappers of a VecEnv, innermost first."""
    if isinstance(venv, VecEnvWrapper):
        yield from layers(venv.venv)
        yield venv


def innermost(venv: VecEnv) -> Any:
    """What is beneath all wrappers. Under an adapter that is its pool, which need not be a VecEnv."""
    wrapper = next(layers(venv), None)
    return venv if wrapper is None else wrapper.venv


def attribute(venv: VecEnv, name: str, index: int = 0) -> Any:
    """An attribute of one of the envs, or None if they lack it."""
    return venv.get_attr(name, index)[0] if venv.has_attr(name) else None


class _Completed(VecEnvWrapper):
    """Needs no more of an adapter than SB3's ``evaluate_policy`` does, which is ``reset`` and ``step``."""

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step(self._actions)
        return observations, np.asarray(rewards), np.asarray(dones, dtype=bool), list(infos)

    def seed(self, seed: int | None = None) -> list[None]:
        try:
            self.venv.seed(seed)
        except _LEFT_OUT as error:
            if isinstance(pool := innermost(self.venv), gym.vector.VectorEnv):
                pool.reset(seed=seed)  # That is how Gymnasium's are seeded, and later resets draw on from there.
            else:
                warnings.warn(
                    f"This VecEnv cannot be seeded ({error!r}), so every split and every call plays other episodes.",
                    stacklevel=1,
                )
        return [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        return self.get_attr(attr_name, 0)[0] is not None

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        with suppress(*_LEFT_OUT):
            if isinstance(values := self.venv.get_attr(attr_name, indices), list) and values:
                return values
        return [None for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        with suppress(*_LEFT_OUT):
            return self.venv.env_is_wrapped(wrapper_class, indices)
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        with suppress(*_LEFT_OUT):
            self.venv.close()

    @property
    def unwrapped(self) -> VecEnv:
        adapter = next(layers(self))
        return adapter.venv if isinstance(adapter.venv, VecEnv) else adapter


def wrap_frames(venv: VecEnv, wrapper: Callable[[VecEnv], VecEnv]) -> VecEnv:
    """
    Put a wrapper beneath any stacking, normalisation and transposition, where it meets the env's own frames.

    ``venv`` stays as it is, because the layers above are copied. They share their stacks and statistics with it.
    """
    source, outer = split_off_preparation(venv)
    venv = wrapper(source if _is_complete(source) else _Completed(source))
    for layer in outer:
        twin = copy_wrapper(layer)
        twin.venv = venv
        venv = twin
    return venv


@contextmanager
def frames_wrapped(venv: VecEnv, wrapper: Callable[[VecEnv], VecEnv]) -> Iterator[VecEnv]:
    """As :func:`wrap_frames`, but among the very layers of ``venv``, and only for the length of the block."""
    source, outer = split_off_preparation(venv)
    if outer:
        with patch(outer[0], "venv", wrapper(source)):
            yield venv
    else:
        yield wrapper(source)


def _is_complete(venv: VecEnv) -> bool:
    is_stock = isinstance(innermost(venv), DummyVecEnv | SubprocVecEnv)
    return is_stock or any(isinstance(layer, _Completed) for layer in layers(venv))


def complete(venv: VecEnv) -> VecEnv:
    """A VecEnv that has all of SB3's interface. Adapters around native pools often leave out parts of it."""
    return venv if _is_complete(venv) else wrap_frames(venv, lambda source: source)
