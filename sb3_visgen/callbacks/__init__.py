"""Callbacks that change how stock algorithms train."""

from sb3_visgen.callbacks._acceleration import AccelerationCallback
from sb3_visgen.callbacks._consistency import ConsistencyCallback
from sb3_visgen.callbacks._episode_augmentation import EpisodeAugmentationCallback

__all__ = ["AccelerationCallback", "ConsistencyCallback", "EpisodeAugmentationCallback"]
