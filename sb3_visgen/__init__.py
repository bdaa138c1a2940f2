"""Visual generalization for Stable-Baselines3."""

# Importing registers the environments. The names in `__init__.pyi` load on first use, as PyTorch takes seconds to import.
# ruff: noqa: F822

import importlib as _importlib
import typing as _typing

import lazy_loader as _lazy_loader

from sb3_visgen import envs
from sb3_visgen.old_paths import OLD_PACKAGES as _OLD_PACKAGES
from sb3_visgen.old_paths import register_old_paths as _register_old_paths

_register_old_paths()
_load, _, _lazy_names = _lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> _typing.Any:
    return _importlib.import_module(f"{__name__}.{name}") if name in _OLD_PACKAGES else _load(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_lazy_names, *_OLD_PACKAGES})


__version__ = "0.2.0"

__all__ = [
    "AccelerationCallback",
    "CNSNExtractor",
    "CNSNStrengthCallback",
    "ConsistencyCallback",
    "CrossNormWarmupCallback",
    "DrQ",
    "DrQv2",
    "EpisodeAugmentationCallback",
    "ForwardPass",
    "FrameStackReplayBuffer",
    "FrontEndExtractor",
    "GeneralizationEvalCallback",
    "MonteCarloPredictor",
    "NetRandPPO",
    "NetRandSAC",
    "NetworkRandomizationCallback",
    "PairedLossCallback",
    "RandomNetworkExtractor",
    "RobustTrainingCallback",
    "RolloutRegularizationCallback",
    "SoapAdam",
    "VisGenExtractor",
    "augmentations",
    "compare",
    "describe_observation",
    "envs",
    "evaluate_generalization",
    "evaluation",
    "export_agent",
    "layers",
    "preview_augmentation",
    "preview_repair",
    "robust",
    "robustify",
]
