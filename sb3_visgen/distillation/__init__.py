"""Make an agent robust, from SB3's side: its models, envs, callbacks and files around the trainer."""

from sb3_visgen.distillation.distill import robustify
from sb3_visgen.distillation.preview import preview_augmentation, preview_repair
from sb3_visgen.distillation.robust_training import RobustTrainingCallback

__all__ = ["RobustTrainingCallback", "preview_augmentation", "preview_repair", "robustify"]
