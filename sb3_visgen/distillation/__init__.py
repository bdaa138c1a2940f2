"""Make a trained agent robust by distillation."""

from sb3_visgen.distillation._robustify import robustify

__all__ = ["robustify"]
