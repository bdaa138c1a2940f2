"""DrAC's consistency loss."""

import torch as th
from sb3_contrib import TRPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_visgen.adapters.policies import adapt
from sb3_visgen.methods.paired_loss import ForwardPass, PairedLossCallback
from sb3_visgen.robust.loss import disagreement


class ConsistencyCallback(PairedLossCallback):
    """
    Train PPO, A2C or MaskablePPO to give the same actions and values for clean and augmented observations, as DrAC does.

    The algorithm's own loss stays on clean observations, so PPO's ratio stays valid. This adds the KL divergence from
    the detached clean policy to the augmented one, and the squared difference of their values. Any extractor will do.
    It takes the arguments of :class:`PairedLossCallback`, and logs ``train/consistency_loss``.

    Paper: https://arxiv.org/abs/2006.12862
    """

    loss_name = "consistency_loss"

    def distance(self, clean: ForwardPass, changed: ForwardPass) -> th.Tensor:
        rows = changed.features.new_zeros(len(changed.features))
        if clean.distributions is not None:
            rows = rows + disagreement(clean.outputs, changed.outputs)
        if clean.values is not None and changed.values is not None:
            rows = rows + (changed.values - clean.values).square().flatten()
        return rows

    def setup(self) -> None:
        if not isinstance(self.model, OnPolicyAlgorithm) or isinstance(self.model, TRPO) or adapt(self.model.policy).recurrent:
            raise ValueError(
                f"The consistency loss needs a feed-forward actor-critic that minimises one loss, as PPO and A2C are, "
                f"not {type(self.model).__name__}. Off-policy, use `strong_augmentation` of DrQ or DrQv2."
            )
        super().setup()
