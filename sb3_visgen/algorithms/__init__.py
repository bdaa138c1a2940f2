"""Stable-Baselines3 algorithms."""

from sb3_visgen.algorithms.drq import DrQ
from sb3_visgen.algorithms.drqv2 import DrQv2
from sb3_visgen.algorithms.netrand import NetRandPPO, NetRandSAC

__all__ = ["DrQ", "DrQv2", "NetRandPPO", "NetRandSAC"]
