"""Stable-Baselines3 algorithms."""

from sb3_visgen.algorithms._drq import DrQ
from sb3_visgen.algorithms._drqv2 import DrQv2
from sb3_visgen.algorithms._netrand import NetRandPPO, NetRandSAC

__all__ = ["DrQ", "DrQv2", "NetRandPPO", "NetRandSAC"]
