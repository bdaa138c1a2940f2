"""
Bring a stored front end up to date.

One of version 0.1.0 had the layers of its network itself, which now belong to its ``painter``. Later ones may lack the
thresholds of sharpness.
"""

from typing import Any

import torch as th
from torch import nn

from sb3_visgen.migrations.names import resolve

_LAYERS = ("stem", "down", "context", "summary", "up", "out")
_OLD_THRESHOLDS = {"familiar_change": 2, "unfamiliar_limits": 3}


def _add_sharpness_thresholds(tensors: dict[str, Any], prefix: str = "") -> None:
    """No frame reaches them, so the front end acts and scores as it did."""
    for name, old_length in _OLD_THRESHOLDS.items():
        old = tensors.get(prefix + name)
        if old is not None and len(old) == old_length:
            tensors[prefix + name] = th.cat([old[:2], old.new_full((1,), th.inf), old[2:]])


def upgrade_weights(weights: dict[str, Any], prefix: str) -> None:
    """Those of the front end with that prefix, in place."""
    _add_sharpness_thresholds(weights, prefix)
    for key in list(weights):
        name = key.removeprefix(prefix)
        if key.startswith(prefix) and name.split(".")[0] in (*_LAYERS, "place"):
            weights[f"{prefix}painter.{name}"] = weights.pop(key)


def upgrade_repair(state: dict[str, Any]) -> dict[str, Any]:
    """The state of one that was pickled whole. With no threshold, it repairs every frame, as it did."""
    _add_sharpness_thresholds(state["_buffers"])
    modules = state["_modules"]
    modules.setdefault("blur_check", None)
    if "painter" in modules:
        return state
    painter = object.__new__(resolve("robust.first_painter.FirstPainter"))
    nn.Module.__init__(painter)
    painter.place = state["_parameters"].pop("place")
    for name in _LAYERS:
        setattr(painter, name, modules.pop(name))
    buffers = {"familiar_change": None, "unfamiliar_limits": None} | state["_buffers"]
    return state | {"_modules": {"painter": painter, "sharpener": nn.Identity()} | modules, "_buffers": buffers}
