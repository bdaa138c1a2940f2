"""Argument checks whose messages name the argument and what it accepts."""

import math
from collections.abc import Collection
from numbers import Integral
from typing import Any

NAN_ADVICE = "Lower the learning rate, or look for NaN and huge values in rewards and observations with SB3's VecCheckNan."


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise unless ``value`` is one of ``choices``."""
    if value not in list(choices):
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(map(str, choices))}.")


def as_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return ``value`` if it is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def as_number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """Return ``value`` as a finite float in ``[low, high]``. Text is accepted, as YAML reads ``2e-3`` as text."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (math.isfinite(number) and low <= number <= high):
        raise ValueError(f"`{name}` must be a number in [{low:g}, {high:g}], got {value!r}.")
    return number


def own_arguments(variables: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """From ``locals()`` in a constructor, the arguments to hand on to its base class."""
    return {name: value for name, value in variables.items() if name not in ("self", "__class__", *left_out)}
