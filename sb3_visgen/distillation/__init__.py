"""Make a trained agent robust by distillation."""

from sb3_visgen.distillation.distill import robustify

__all__ = ["robustify"]
