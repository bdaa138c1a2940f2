"""Callbacks that train stock on-policy algorithms with augmentations."""

from sb3_visgen.callbacks._consistency import ConsistencyCallback
from sb3_visgen.callbacks._episode_augmentation import EpisodeAugmentationCallback

__all__ = ["ConsistencyCallback", "EpisodeAugmentationCallback"]
