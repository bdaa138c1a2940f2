"""The settings and the checkpoints of ``train``."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_CALLBACK = "sb3_visgen.RobustTrainingCallback"
# What the shipped configs say today, to get what that name alone meant in version 0.1.0
_SECOND_PASS = {_CALLBACK: {"front_end": False, "against": ["color", "lighting", "background"]}}


def _respelled(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _respelled(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_respelled(item) for item in value]
    return _SECOND_PASS if value == _CALLBACK else value


def _parsed(value: Any) -> Any:
    """A checkpoint has each setting as text."""
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(value)
    return value


def upgrade_settings(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings, in the spelling of the given ones wherever both mean the same."""
    upgraded = dict(stored)
    for name in stored.keys() & given.keys():
        if _CALLBACK in str(stored[name]) and _respelled(_parsed(stored[name])) == _parsed(given[name]):
            upgraded[name] = given[name]
    return upgraded


def restore_learning_curve(model: Any, state: dict[str, Any]) -> None:
    """Version 0.1.0 kept the curve in the checkpoint's state, and not in the model."""
    curves = [curve for curve in state.get("learning_curves", []) if curve]
    if curves:
        model.learning_curve = {name[1:]: value for name, value in curves[0].items() if name != "_running"}
