"""A front end of version 0.1.0 had the layers of its network itself. They now belong to its ``painter``."""

from typing import Any

from torch import nn

from sb3_visgen.migrations.names import resolve

_LAYERS = ("stem", "down", "context", "summary", "up", "out")


def move_weights_to_painter(weights: dict[str, Any], prefix: str) -> None:
    """Rename those of the front end with that prefix, in place."""
    for key in list(weights):
        name = key.removeprefix(prefix)
        if key.startswith(prefix) and name.split(".")[0] in (*_LAYERS, "place"):
            weights[f"{prefix}painter.{name}"] = weights.pop(key)


def upgrade_repair(state: dict[str, Any]) -> dict[str, Any]:
    """The state of one that was pickled whole. With no threshold, it repairs every frame, as it did."""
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
