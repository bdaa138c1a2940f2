"""Mend the slips in a config's entry that have one meaning, and name the others."""

import difflib
import inspect
import re
from typing import Any

from rl_zoo3.utils import get_class_by_name

from sb3_visgen.policies import without_decimal_points

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)"
_EXPONENT = r"[eE][-+]?\d+"
_ZOO_KEYS = {"n_timesteps", "n_envs", "normalize", "frame_stack", "noise_type", "noise_std", "callback"}
_ZOO_KEYS |= {"env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper"}
# The zoo passes these itself.
_FLAGS = {"env", "seed", "verbose", "device", "tensorboard_log"}
_SCHEDULES = {"learning_rate", "clip_range", "clip_range_vf", "delta_std"}


def _as_number(value: str | float) -> int | float:
    return int(float(value)) if float(value).is_integer() else float(value)


def parse_yaml_scalars(value: Any) -> Any:
    """YAML reads ``2e-3`` and ``None`` as text, at any depth."""
    if isinstance(value, dict):
        return {key: parse_yaml_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [parse_yaml_scalars(item) for item in value]
    if not isinstance(value, str):
        return value
    return _as_number(value) if re.fullmatch(_NUMBER + _EXPONENT, value) else None if value == "None" else value


def _policy_argument(key: str, value: Any) -> Any:
    if not (isinstance(value, str) and key.endswith(("_class", "_fn"))):
        return value
    if "." not in value:
        raise ValueError(f"`{key}` needs the module of {value} too, as in sb3_visgen.CNSNExtractor or torch.nn.ReLU.")
    return get_class_by_name(f"torch.{value}" if value.startswith("nn.") else value)


def resolve_classes(entry: dict[str, Any]) -> dict[str, Any]:
    """A copy of ``entry`` with the classes that YAML can only name. The zoo resolves a bare ``HerReplayBuffer`` itself."""
    entry = dict(entry)
    if isinstance(kwargs := entry.get("policy_kwargs"), dict):
        entry["policy_kwargs"] = {key: _policy_argument(key, value) for key, value in kwargs.items()}
    if isinstance(name := entry.get("replay_buffer_class"), str) and "." in name and "(" not in name:
        entry["replay_buffer_class"] = get_class_by_name(name)
    if isinstance(entry.get("policy"), str):
        entry["policy"] = without_decimal_points(entry["policy"])
    return entry


def validate_entry(entry: dict[str, Any], algo: type, config: str) -> dict[str, Any]:
    """A copy of ``entry`` whose keys ``algo`` or the zoo know, and whose numbers are numbers."""
    parameters = inspect.signature(algo).parameters
    known = (_ZOO_KEYS | {name for name in parameters if not name.startswith("_")}) - _FLAGS
    entry = parse_yaml_scalars(entry)
    for key, value in entry.items():
        if key in _FLAGS:
            raise ValueError(f"`{key}` cannot be set in {config}. Pass --{key.replace('_', '-')} instead.")
        if key not in known:
            hint = "".join(f" Did you mean `{name}`?" for name in difflib.get_close_matches(str(key), known, n=1))
            raise ValueError(f"Unknown setting `{key}` for {algo.__name__} in {config} or -params.{hint}")
        kind = str(parameters[key].annotation) if key in parameters else "int" if key.startswith(("n_", "frame")) else "str"
        is_numeric = re.search(r"\b(int|float|bool)\b", kind) and "str" not in kind
        if is_numeric and isinstance(value, str):
            if re.fullmatch(_NUMBER, value):
                entry[key] = _as_number(value)
            elif not (key in _SCHEDULES and re.fullmatch(f"lin_{_NUMBER}({_EXPONENT})?", value)):
                raise ValueError(
                    f"`{key}` in {config} must be {'true or false' if 'bool' in kind else 'a number'}, got {value!r}."
                )
        elif is_numeric and isinstance(value, float) and "float" not in kind:
            entry[key] = _as_number(value)
    for key in ("policy", "n_timesteps"):
        if entry.get(key) is None:
            raise ValueError(f"The entry in {config} has no `{key}`.")
    return entry
