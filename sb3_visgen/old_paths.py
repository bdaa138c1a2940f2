"""Pickles name the module of each class in them. This keeps the names of version 0.1.0 importable."""

import re
import sys

_MOVED = {
    "_backbones": "backbones.convnets",
    "_images": "common.images",
    "_regularizers": "backbones.regularizers",
    "_resnet": "backbones.pretrained",
    "distillation._robustify": "distillation",
    **dict.fromkeys(["callbacks", "callbacks._acceleration", "callbacks._consistency"], "methods"),
    **dict.fromkeys(["callbacks._episode_augmentation", "randomization", "randomization._callback"], "methods"),
    "randomization._monte_carlo": "methods",
}
# The modules of these packages began with an underscore.
_RENAMED = r"sb3_visgen\.(algorithms|augmentations|buffers|envs|evaluation\.analysis|evaluation|extractors|layers)\.(.+)"


def register_old_paths() -> None:
    renamed = {
        f"{match[1]}._{match[2]}": f"{match[1]}.{match[2]}"
        for name in list(sys.modules)
        if (match := re.match(_RENAMED, name))
    }
    for old, new in (renamed | _MOVED).items():
        module = sys.modules[f"sb3_visgen.{old}"] = sys.modules[f"sb3_visgen.{new}"]
        parent, _, name = f"sb3_visgen.{old}".rpartition(".")
        if old in ("callbacks", "randomization"):
            setattr(sys.modules[parent], name, module)
