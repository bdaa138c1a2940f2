"""Training and inference with Network Randomization."""

from sb3_visgen.randomization._callback import NetworkRandomizationCallback
from sb3_visgen.randomization._monte_carlo import MonteCarloPredictor

__all__ = ["MonteCarloPredictor", "NetworkRandomizationCallback"]
