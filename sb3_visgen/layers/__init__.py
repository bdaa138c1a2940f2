"""Plain ``nn.Module`` layers for your own networks. They know nothing of Stable-Baselines3."""

from sb3_visgen.layers.cnsn import CNSN, CrossNorm, SelfNorm
from sb3_visgen.layers.random import RandomConv, RandomDiagonal

__all__ = ["CNSN", "CrossNorm", "RandomConv", "RandomDiagonal", "SelfNorm"]
