"""Make the objects that a config can only name, where the zoo does not."""

import re
from typing import Any

from rl_zoo3.utils import get_class_by_name
from stable_baselines3.common.utils import LinearSchedule

from sb3_visgen.experiments.training.hyperparams import NUMBER, SCHEDULES
from sb3_visgen.policies import without_decimal_points


def _policy_argument(key: str, value: Any) -> Any:
    if not (isinstance(value, str) and key.endswith(("_class", "_fn"))):
        return value
    if "." not in value:
        raise ValueError(f"`{key}` needs the module of {value} too, as in sb3_visgen.CNSNExtractor or torch.nn.ReLU.")
    return get_class_by_name(f"torch.{value}" if value.startswith("nn.") else value)


def resolve_classes(entry: dict[str, Any]) -> dict[str, Any]:
    """A copy of ``entry`` with the objects that YAML can only name. The zoo resolves a bare ``HerReplayBuffer`` itself."""
    entry = dict(entry)
    if isinstance(kwargs := entry.get("policy_kwargs"), dict):
        entry["policy_kwargs"] = {key: _policy_argument(key, value) for key, value in kwargs.items()}
    if isinstance(name := entry.get("replay_buffer_class"), str) and "." in name and "(" not in name:
        entry["replay_buffer_class"] = get_class_by_name(name)
    if isinstance(entry.get("policy"), str):
        entry["policy"] = without_decimal_points(entry["policy"])
    return entry


def two_ended_schedules(entry: dict[str, Any]) -> dict[str, LinearSchedule]:
    """The entry's ``lin_<start>_<end>``. The zoo knows only ``lin_<start>``, which ends at 0."""
    matches = {key: re.fullmatch(f"lin_({NUMBER})_({NUMBER})", str(entry.get(key))) for key in SCHEDULES}
    return {key: LinearSchedule(float(match[1]), float(match[2]), 1.0) for key, match in matches.items() if match}
