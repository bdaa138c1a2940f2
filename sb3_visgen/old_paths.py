"""Pickles name the module of each class in them. This keeps the names of version 0.1.0 importable."""

import importlib
import re
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# These were also attributes of the package.
OLD_PACKAGES = ("callbacks", "randomization")
_MOVED = {
    "_backbones": "backbones.convnets",
    "_images": "observations.image",
    "_regularizers": "backbones.regularizers",
    "_resnet": "backbones.pretrained",
    **dict.fromkeys(["augmentations.spec", "augmentations._spec"], "augmentations.compose"),
    "distillation._robustify": "distillation",
    **dict.fromkeys(["callbacks", "callbacks._acceleration", "callbacks._consistency"], "methods"),
    **dict.fromkeys(["callbacks._episode_augmentation", "randomization", "randomization._callback"], "methods"),
    "randomization._monte_carlo": "methods",
}
# The modules of these packages began with an underscore.
_RENAMED = r"(algorithms|augmentations|buffers|envs|evaluation\.analysis|evaluation|extractors|layers)\._(.+)"


class _OldPaths(MetaPathFinder, Loader):
    """Answers the import of an old name with the module that took its place, and loads nothing before that."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, old = fullname.partition(".")
        if package != "sb3_visgen":
            return None
        match = re.fullmatch(_RENAMED, old)
        new = _MOVED.get(old, f"{match[1]}.{match[2]}" if match else None)
        if new is None or find_spec(f"{package}.{new}") is None:
            return None
        return ModuleSpec(fullname, self, loader_state=f"{package}.{new}")

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def register_old_paths() -> None:
    # First, or Python would load a second copy of each module inside a renamed package.
    sys.meta_path.insert(0, _OldPaths())
