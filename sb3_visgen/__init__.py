"""Visual generalization for Stable-Baselines3."""

from sb3_visgen import envs, layers
from sb3_visgen.algorithms import NetRandPPO, NetRandSAC
from sb3_visgen.extractors import CNSNExtractor, RandomNetworkExtractor, VisGenExtractor
from sb3_visgen.randomization import MonteCarloPredictor, NetworkRandomizationCallback

__version__ = "0.1.0"

__all__ = [
    "CNSNExtractor",
    "MonteCarloPredictor",
    "NetRandPPO",
    "NetRandSAC",
    "NetworkRandomizationCallback",
    "RandomNetworkExtractor",
    "VisGenExtractor",
    "envs",
    "layers",
]
