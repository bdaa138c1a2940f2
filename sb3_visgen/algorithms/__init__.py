"""Stable-Baselines3 algorithms."""

from sb3_visgen.algorithms._netrand import NetRandPPO, NetRandSAC

__all__ = ["NetRandPPO", "NetRandSAC"]
