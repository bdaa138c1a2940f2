"""The analyses of the Network Randomization paper (section 4.2 and Appendix B), for any SB3 model."""

from sb3_visgen.evaluation.analysis.attention import FGSMPredictor, grad_cam, map_entropy
from sb3_visgen.evaluation.analysis.embedding import cycle_consistency, hidden_features, replay, tsne
from sb3_visgen.evaluation.analysis.sampling import monte_carlo_curve

__all__ = [
    "FGSMPredictor",
    "cycle_consistency",
    "grad_cam",
    "hidden_features",
    "map_entropy",
    "monte_carlo_curve",
    "replay",
    "tsne",
]
