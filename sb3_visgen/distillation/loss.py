"""How far a student's outputs are from its teacher's."""

import torch as th
import torch.nn.functional as F
from stable_baselines3.common.policies import BasePolicy

from sb3_visgen.adapters.policies import Outputs, action_bounds, sharp_log_probs

# The outputs that are compared by their squared error
_ESTIMATES = ("value", "q", "quantiles", "critics", "features", "std")
_VALUE_WEIGHT = 0.25
_ACTION_WEIGHT = 4.0
# A part of the action that hardly moves gets this share of the widest part's scale, so that it does not drown the others.
_MIN_SCALE_SHARE = 0.1


def _action_scale(actions: th.Tensor, half_width: th.Tensor) -> th.Tensor:
    """For each part, half the range that the teacher uses. The bounds only cap it, as they may be far wider than that."""
    scale = th.minimum((actions.amax(0) - actions.amin(0)) / 2, half_width)
    scale = th.minimum(scale.clamp(min=max(_MIN_SCALE_SHARE * scale.max().item(), 1e-4)), half_width)
    return scale.where(half_width > 0, th.inf)  # Between equal bounds, no error matters.


class DistillationLoss:
    """
    Compares whatever teacher and student both output, each on the scale of the teacher's first labels.

    :param labels: A sample of the teacher's outputs
    :param student: The student's policy
    """

    def __init__(self, labels: Outputs, student: BasePolicy) -> None:
        self._squashed = student.squash_output
        self._scales = {
            key: (x.var() + 0.1 * x.mean().square()).clamp(min=1e-8) for key, x in labels.items() if key in _ESTIMATES
        }
        self._first_labels = labels
        if "action" in labels:
            middle, half_width = action_bounds(student.action_space, labels["action"])
            self._low, self._high = middle - half_width, middle + half_width
            self._action_scale = _action_scale(labels["action"], half_width)

    def __call__(self, outputs: Outputs, labels: Outputs) -> th.Tensor:
        if "action" in labels:
            wanted = labels["action"].clamp(self._low, self._high) if self._squashed else labels["action"]
            loss = _ACTION_WEIGHT * F.smooth_l1_loss(
                outputs["action"] / self._action_scale, wanted / self._action_scale, beta=0.5
            )
        else:
            ours, theirs = (
                x["log_probs"] if "log_probs" in x else sharp_log_probs(x["q"], self._first_labels["q"])
                for x in (outputs, labels)
            )
            loss = F.kl_div(ours, theirs, reduction="batchmean", log_target=True)
        for key in _ESTIMATES:
            if key in outputs and key in labels and outputs[key].shape == labels[key].shape:
                loss = loss + _VALUE_WEIGHT * F.mse_loss(outputs[key], labels[key]) / self._scales[key]
        return loss
