"""Mend the slips in a config's entry that have one meaning, and name the others."""

import difflib
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from rl_zoo3.utils import get_class_by_name
from stable_baselines3.common.type_aliases import Schedule

_DECIMAL = r"[-+]?(?:\d+\.?\d*|\.\d+)"
_EXPONENT = r"[eE][-+]?\d+"
NUMBER = f"{_DECIMAL}(?:{_EXPONENT})?"
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NAMES = re.compile("key|name|folder|dir|path|file|weights|mask|depth|segmentation")
_ANYTHING = {object, NoneType}
_CLASS_KEYS = ("callback", "env_wrapper", "vec_env_wrapper")
# The zoo's own keys, with the types that they take
_ZOO_KEYS: dict[str, set[Any]] = {"n_timesteps": {int}, "n_envs": {int}, "frame_stack": {int, NoneType}}
_ZOO_KEYS |= {"normalize": {bool, *_ANYTHING}, "noise_std": {float, *_ANYTHING}}
_ZOO_KEYS |= dict.fromkeys(("noise_type", "env_kwargs", "monitor_kwargs", *_CLASS_KEYS), _ANYTHING)
# The zoo passes these itself.
_FLAGS = {"env", "seed", "verbose", "device", "tensorboard_log"}
SCHEDULES = {"learning_rate", "clip_range", "clip_range_vf", "delta_std"}


def _as_number(value: str | float) -> int | float:
    return int(float(value)) if float(value).is_integer() else float(value)


def parse_yaml_scalars(value: Any, quoted_numbers: bool = False) -> Any:
    """
    YAML reads ``2e-3``, ``None`` and a quoted ``"false"`` as text, at any depth.

    :param quoted_numbers: Read ``"3"`` as a number too, unless it names a file or an entry of the observation
    """
    if isinstance(value, dict):
        return {key: parse_yaml_scalars(item, quoted_numbers and not _NAMES.search(str(key))) for key, item in value.items()}
    if isinstance(value, list):
        return [parse_yaml_scalars(item, quoted_numbers) for item in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(NUMBER if quoted_numbers else _DECIMAL + _EXPONENT, value):
        return _as_number(value)
    if value == "None":
        return None
    return {"true": True, "false": False}.get(value.lower(), value)


def _types_of(function: Any) -> dict[str, set[Any]]:
    """The types that each parameter takes. A default, or an annotation in quotes, is a hint and no more."""
    types = {}
    for name, parameter in inspect.signature(function).parameters.items():
        hint = parameter.annotation
        if hint in (parameter.empty, Any) or isinstance(hint, str):
            named = [kind for kind in (bool, int, float, str) if kind.__name__ in re.findall(r"\w+", str(hint))]
            types[name] = {type(parameter.default), *named, *_ANYTHING}
            continue
        types[name] = set(get_args(hint)) - {Schedule} if get_origin(hint) in (Union, UnionType) else {hint}
        if parameter.default is None or parameter.default is False:
            types[name].add(NoneType)
    return types


def _as_type(key: str, value: Any, types: set[Any], config: str) -> Any:
    """A switch or a number as such, whatever its spelling."""
    if isinstance(value, str) and value != "None":
        word = value.strip().lower()
        if str in types and not types & {bool, int, float}:
            return value
        if bool in types and word in _SWITCHES:
            return _SWITCHES[word]
        if types & {int, float} and re.fullmatch(NUMBER, word):
            return _as_number(word)
        if key in SCHEDULES and re.fullmatch(f"lin(_{NUMBER}){{1,2}}", value):
            return value
    value = parse_yaml_scalars(value)
    if value is None and NoneType not in types:
        raise ValueError(f"`{key}` in {config} has no value. Give it one, or delete it to use the default.")
    if types <= {bool, int, float, NoneType} and isinstance(value, str | list | dict):
        raise ValueError(f"`{key}` in {config} must be {'true or false' if bool in types else 'a number'}, got {value!r}.")
    takes_only_integers = int in types and not types & {float, object}
    return _as_number(value) if isinstance(value, float) and takes_only_integers else value


def _as_arguments(kwargs: dict[str, Any], function: Any, config: str) -> dict[str, Any]:
    """Other people's annotations may be loose, so only switches are held to them: any text would pass for true."""
    types = {key: kinds if kinds <= {bool, NoneType} else kinds | _ANYTHING for key, kinds in _types_of(function).items()}
    return {key: _as_type(key, value, types.get(key, _ANYTHING), config) for key, value in kwargs.items()}


def _as_classes(value: Any, config: str) -> Any:
    """The zoo's wrappers and callbacks: a name, or a name with its arguments, or a list of those."""
    if isinstance(value, list):
        return [_as_classes(item, config) for item in value]
    if isinstance(value, dict) and len(value) == 1:
        ((name, kwargs),) = value.items()
        if isinstance(name, str) and "." in name and isinstance(kwargs, dict):
            with suppress(AttributeError):  # There is no such class, as the zoo will say.
                return {name: _as_arguments(kwargs, get_class_by_name(name), config)}
    return parse_yaml_scalars(value)


def validate_env_kwargs(kwargs: Any, env_id: str, config: str) -> dict[str, Any]:
    """A copy of ``kwargs`` with the types that the env asks for."""
    if not isinstance(kwargs, dict):
        raise ValueError(f"`env_kwargs` in {config} must map the env's arguments to values, got {kwargs!r}.")
    creator = gym.spec(env_id).entry_point
    if not kwargs:
        return {}
    return _as_arguments(kwargs, load_env_creator(creator) if isinstance(creator, str) else creator, config)


def validate_entry(entry: dict[str, Any], algo: type, env_id: str, config: str) -> dict[str, Any]:
    """A copy of ``entry`` whose keys ``algo`` or the zoo know, and whose numbers are numbers."""
    types = {name: kinds for name, kinds in (_ZOO_KEYS | _types_of(algo)).items() if name[0] != "_" and name not in _FLAGS}
    for key in ("policy", "n_timesteps"):
        if entry.get(key) in (None, ""):
            raise ValueError(f"The entry in {config} has no `{key}`.")
    checked = {}
    for key, value in entry.items():
        if key in _FLAGS:
            raise ValueError(f"`{key}` cannot be set in {config}. Pass --{key.replace('_', '-')} instead.")
        if key not in types:
            similar = difflib.get_close_matches(str(key).lower(), types, n=1)
            hint = f" Did you mean `{similar[0]}`?" if similar else ""
            escaped = repr(str(key))[1:-1]  # It shows characters that are invisible.
            raise ValueError(f"Unknown setting `{escaped}` for {algo.__name__} in {config} or -params.{hint}")
        if key == "env_kwargs" and value not in (None, "", "None"):
            checked[key] = validate_env_kwargs(value, env_id, config)
        elif key in _CLASS_KEYS and value != "":
            checked[key] = _as_classes(value, config)
        elif isinstance(value, dict) and key in ("normalize", "policy_kwargs", "replay_buffer_kwargs"):
            checked[key] = parse_yaml_scalars(value, quoted_numbers=True)
        else:
            checked[key] = _as_type(key, None if value == "" else value, types[key], config)
    return checked


def empty_values(value: Any, *path: str) -> Iterator[str]:
    """The names of the settings inside other settings that have no value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from empty_values(item, *path, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from empty_values(item, *path)
    elif value is None and len(path) > 1:
        yield ".".join(path)
