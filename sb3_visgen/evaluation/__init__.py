"""Measure and explain how any SB3 model generalizes."""

from sb3_visgen.evaluation import analysis
from sb3_visgen.evaluation._callback import GeneralizationEvalCallback
from sb3_visgen.evaluation._evaluate import evaluate_generalization
from sb3_visgen.evaluation._results import GeneralizationResult, SplitResult

__all__ = ["GeneralizationEvalCallback", "GeneralizationResult", "SplitResult", "analysis", "evaluate_generalization"]
