"""Find the agents, env factories and wrappers that a user names on the command line."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version
from stable_baselines3.common.vec_env import VecEnvWrapper

# A name, or `{name: arguments}` as in a zoo config
WrapperSpec = str | dict[str, dict[str, Any] | None]


def look_in(folder: Path) -> None:
    """Let imports find the modules of a folder. An installed command, unlike ``python``, does not look in the current one."""
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))


def _importable(name: str) -> str:
    """Turn ``folder/file.py:function`` into ``file:function``."""
    module, _, attribute = name.rpartition(":")
    if not module.endswith(".py"):
        return name
    if not (path := Path(module).expanduser()).is_file():
        raise FileNotFoundError(f"{path} does not exist.")
    look_in(path.parent)
    found = importlib.import_module(path.stem).__file__ or ""
    if Path(found).resolve() != path.resolve():
        raise ImportError(f"{path} has the name of another module, {found}. Rename it.")
    return f"{path.stem}:{attribute}"


def resolve(name: str, must_be_callable: bool = True) -> Any:
    """The object of ``module:name`` or ``file.py:name``."""
    try:
        found = pkgutil.resolve_name(_importable(name))
    except (AttributeError, ImportError, ValueError) as error:
        raise ImportError(f"Cannot import {name}: {error}") from error
    if must_be_callable and not callable(found):
        raise ValueError(f"{name} is no function or class, but {found!r}.")
    return found


def _call(name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        raise ValueError(f"Cannot call {name} with the arguments {kwargs}: {error}") from error


def env_factory(name: str) -> Callable[..., Any]:
    """What makes the env of an id or of ``module:function``. Gymnasium's own ``module:Id-v0`` stays an id."""
    if ":" not in name:
        return partial(gym.make, name)
    name = _importable(name)
    module, _, attribute = name.rpartition(":")
    importlib.import_module(module)
    is_function = all(part.isidentifier() for part in attribute.split("."))
    if not is_function or attribute in gym.registry or find_highest_version(None, attribute) is not None:
        return partial(gym.make, name)
    return partial(_call, name, resolve(name))


def load_wrappers(specs: Iterable[WrapperSpec]) -> tuple[list[Callable[[Any], Any]], list[Callable[[Any], Any]]]:
    """Those for a plain env, and those for a VecEnv, each in the given order."""
    plain: list[Callable[[Any], Any]] = []
    vectorised: list[Callable[[Any], Any]] = []
    for spec in specs:
        name, arguments = next(iter(spec.items())) if isinstance(spec, dict) and len(spec) == 1 else (spec, None)
        if not isinstance(name, str) or not isinstance(arguments, dict | None):
            raise ValueError(f"Name a wrapper as module.Wrapper, or as 'module.Wrapper: {{size: 64}}', got {spec!r}.")
        wrapper = resolve(name)
        # YAML has no tuples, and Gymnasium's wrappers want their shapes as such.
        kwargs = {key: tuple(value) if isinstance(value, list) else value for key, value in (arguments or {}).items()}
        is_vectorised = isinstance(wrapper, type) and issubclass(wrapper, VecEnvWrapper)
        wrappers = vectorised if is_vectorised else plain
        wrappers.append(partial(_call, name, wrapper, **kwargs))
    return plain, vectorised
