"""Compare the settings of two runs."""

import re
from collections.abc import Mapping
from pathlib import Path
from pprint import pformat
from typing import Any


def stable_repr(value: Any) -> str:
    """Text that is equal for equal settings, in any process. Settings may hold functions."""
    return re.sub(" at 0x[0-9a-f]+", "", pformat(value))


def settings_as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: stable_repr(value) for name, value in settings.items()}


def changed_settings(stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """The names of those that differ. A setting that is missing counts as None."""
    return [name for name in {**stored, **given} if stored.get(name) != given.get(name)]


def check_same_settings(place: Path, stored: Mapping[str, Any], given: Mapping[str, Any], advice: str) -> None:
    """Raise unless the work in ``place`` was made with the given settings. The error names the values to restore."""
    changes = [f"{name} ({stored.get(name, 'not set')})" for name in changed_settings(stored, given)]
    if changes:
        raise ValueError(f"{place} was made with other settings: another {', '.join(changes)}. {advice}")
