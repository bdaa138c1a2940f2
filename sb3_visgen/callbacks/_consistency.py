"""DrAC's consistency loss (Raileanu et al. 2021), through the same injection as feature matching."""

from functools import partial
from typing import Any

import torch as th
import torch.nn.functional as F
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import nn
from torch.utils.hooks import RemovableHandle

from sb3_visgen._checks import as_number
from sb3_visgen._modes import eval_mode
from sb3_visgen._sb3 import check_not_nested, divergence, is_recurrent, is_trpo, torch_distributions
from sb3_visgen.augmentations._spec import AugmentationSpec
from sb3_visgen.extractors._augmenter import ObservationAugmenter
from sb3_visgen.layers._rng import seeded_rng
from sb3_visgen.randomization._injection import add_loss


class ConsistencyCallback(BaseCallback):
    """
    DrAC: make PPO, A2C or MaskablePPO act and value alike on clean and augmented observations.

    The algorithm's own loss stays on clean observations, so PPO's ratio stays valid. This adds the KL divergence from
    the detached clean policy to the augmented one, and the squared difference of their values. Any extractor will do.
    It logs ``train/consistency_loss``.

    :param augmentation: See ``sb3_visgen.augmentations``
    :param coef: Weight of the added loss
    :param verbose: Verbosity level
    """

    def __init__(self, augmentation: AugmentationSpec = "convolution", coef: float = 0.1, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.augmentation = augmentation
        self.coef = as_number("coef", coef)
        self._hooks: list[RemovableHandle] = []
        self._losses: list[th.Tensor] = []

    def _on_training_start(self) -> None:
        check_not_nested(self)
        model, policy = self.model, self.model.policy
        if not isinstance(model, OnPolicyAlgorithm) or is_recurrent(policy) or is_trpo(model):
            raise ValueError(
                f"The consistency loss needs a feed-forward actor-critic that minimises one loss, as PPO and A2C are, "
                f"not {type(model).__name__}. Off-policy, use `strong_augmentation` of DrQ or DrQv2."
            )
        rng, layout = seeded_rng(6, model.num_timesteps), policy.features_extractor_kwargs
        self._augmenter = ObservationAugmenter(
            model.observation_space, self.augmentation, rng, policy.normalize_images, layout
        )
        self._augmenter.prepare()

    def _on_step(self) -> bool:
        check_not_nested(self)
        return True

    def _on_rollout_end(self) -> None:
        # Hooks exist during updates only, so that no copy of the policy made in a rollout has them.
        policy: Any = self.model.policy
        hook = partial(self._add_consistency, self.model.start_time)
        self._hooks = [
            extractor.register_forward_hook(hook) for extractor in {policy.pi_features_extractor, policy.vf_features_extractor}
        ]

    def _on_rollout_start(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        if self._losses:
            self.logger.record("train/consistency_loss", th.stack(self._losses).mean().item())
            self._losses.clear()

    _on_training_end = _on_rollout_start

    def _add_consistency(self, run: float, extractor: nn.Module, inputs: tuple[Any], features: th.Tensor) -> th.Tensor | None:
        # An exception in an update can leave the hooks behind, for a later run.
        if run != self.model.start_time or not (extractor.training and features.requires_grad):
            return None
        policy: Any = self.model.policy
        with eval_mode(extractor):
            augmented = extractor(self._augmenter(inputs[0]))
        loss = features.new_zeros(())
        if extractor is policy.pi_features_extractor:
            with th.no_grad():
                clean = self._distributions(features)
            loss = loss + divergence(clean, self._distributions(augmented)).mean()
        if extractor is policy.vf_features_extractor:
            values = [policy.value_net(policy.mlp_extractor.forward_critic(x)) for x in (augmented, features)]
            loss = loss + F.mse_loss(values[0], values[1].detach())
        self._losses.append(loss.detach())
        return add_loss(features, self.coef * loss)

    def _distributions(self, features: th.Tensor) -> list[th.distributions.Distribution]:
        policy: Any = self.model.policy
        return torch_distributions(policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(features)))
