"""DrAC's consistency loss."""

import torch as th
from sb3_contrib import TRPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch.distributions import kl_divergence

from sb3_visgen.adapters.policies import adapt
from sb3_visgen.methods.paired_loss import ForwardPass, PairedLossCallback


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
        terms = [kl_divergence(p, q) for p, q in zip(clean.distributions or (), changed.distributions or (), strict=True)]
        if clean.values is not None and changed.values is not None:
            terms.append((changed.values - clean.values).square())
        return th.cat([term.reshape(len(term), -1) for term in terms], dim=1).sum(1)

    def setup(self) -> None:
        if not isinstance(self.model, OnPolicyAlgorithm) or isinstance(self.model, TRPO) or adapt(self.model.policy).recurrent:
            raise ValueError(
                f"The consistency loss needs a feed-forward actor-critic that minimises one loss, as PPO and A2C are, "
                f"not {type(self.model).__name__}. Off-policy, use `strong_augmentation` of DrQ or DrQv2."
            )
        super().setup()
