"""Visual generalization for Stable-Baselines3."""

# Importing registers the environments. The names in `__init__.pyi` load on first use, as PyTorch takes seconds to import.
# ruff: noqa: F822

import lazy_loader as _lazy_loader

from sb3_visgen import envs
from sb3_visgen.migrations.names import register_gone_modules as _register_gone_modules

_register_gone_modules()
__getattr__, _, _lazy_names = _lazy_loader.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return sorted({*globals(), *_lazy_names})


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
    "diagnose",
    "drop_seen_frames",
    "envs",
    "evaluate_generalization",
    "evaluation",
    "export_agent",
    "layers",
    "preview_augmentation",
    "preview_repair",
    "robust",
    "robustify",
    "unfamiliarity",
]
