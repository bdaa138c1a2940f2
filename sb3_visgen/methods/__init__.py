"""Methods that change how any algorithm trains or acts."""

from sb3_visgen.methods.acceleration import AccelerationCallback
from sb3_visgen.methods.cnsn_strength import CNSNStrengthCallback
from sb3_visgen.methods.consistency import ConsistencyCallback
from sb3_visgen.methods.cross_norm_warmup import CrossNormWarmupCallback
from sb3_visgen.methods.episode_augmentation import EpisodeAugmentationCallback
from sb3_visgen.methods.monte_carlo import MonteCarloPredictor
from sb3_visgen.methods.paired_loss import ForwardPass, PairedLossCallback
from sb3_visgen.methods.randomization import NetworkRandomizationCallback
from sb3_visgen.methods.regularization import RolloutRegularizationCallback

__all__ = [
    "AccelerationCallback",
    "CNSNStrengthCallback",
    "ConsistencyCallback",
    "CrossNormWarmupCallback",
    "EpisodeAugmentationCallback",
    "ForwardPass",
    "MonteCarloPredictor",
    "NetworkRandomizationCallback",
    "PairedLossCallback",
    "RolloutRegularizationCallback",
]
