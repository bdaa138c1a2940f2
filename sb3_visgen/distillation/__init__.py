"""Make a trained agent robust by distillation."""

from sb3_visgen.distillation.distill import robustify
from sb3_visgen.distillation.preview import preview_augmentation, preview_repair

__all__ = ["preview_augmentation", "preview_repair", "robustify"]
