"""SAC, TD3, DrQ and their relatives."""

from typing import Any

import torch as th
from torch import nn

from sb3_visgen.adapters.policies.base import PolicyAdapter, unscale_actions
from sb3_visgen.robust.outputs import Context, Outputs


class DeterministicAdapter(PolicyAdapter):
    """TD3 and DDPG. Unless the context has probes, the critics value the policy's action and a random one."""

    targets = (("critic_target", "critic"), ("actor_target", "actor"), ("target_extractor", "features_extractor"))

    def outputs(self, obs: Any, context: Context) -> Outputs:
        action, estimates, features = self._act(obs)
        probes = context.probes
        if probes is None:
            probes = th.stack([action.detach(), 2 * th.rand_like(action) - 1], dim=1)
        values = th.cat([self._critics(features, actions) for actions in probes.unbind(1)], dim=1)
        action = unscale_actions(action, self.policy.action_space)
        return Outputs(action, estimates={"critics": values} | estimates, context=Context(probes=probes))

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Outputs:
        return Outputs(self._action(features)) if extractor is self.acting_extractor else Outputs()

    def _action(self, features: th.Tensor) -> th.Tensor:
        return self.policy.actor.mu(features)

    def _act(self, obs: Any) -> tuple[th.Tensor, dict[str, th.Tensor], th.Tensor]:
        """The action, the actor's other outputs, and the critics' features."""
        features = self._critic_features(obs)
        return self.policy.actor(obs), {}, features

    def _critic_features(self, obs: Any) -> th.Tensor:
        """Their own forward would compute these once for each probe."""
        return self.policy.critic.extract_features(obs, self.policy.critic.features_extractor)

    def _critics(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return th.cat([network(th.cat([features, actions], dim=1)) for network in self.policy.critic.q_networks], dim=1)


class GaussianAdapter(DeterministicAdapter):
    """SAC, TQC and CrossQ."""

    def _action(self, features: th.Tensor) -> th.Tensor:
        return self.policy.actor.mu(self.policy.actor.latent_pi(features)).tanh()

    def _act(self, obs: Any) -> tuple[th.Tensor, dict[str, th.Tensor], th.Tensor]:
        features = self._critic_features(obs)
        mean, log_std, sde = self.policy.actor.get_action_dist_params(obs)
        return mean.tanh(), {} if sde else {"std": log_std.exp()}, features


class SharedEncoderAdapter(DeterministicAdapter):
    """DrQ and DrQ-v2."""

    @property
    def augmenter(self) -> Any:
        return self.policy.augmenter

    def _action(self, features: th.Tensor) -> th.Tensor:
        return self.policy.actor(features, deterministic=True)

    def _act(self, obs: Any) -> tuple[th.Tensor, dict[str, th.Tensor], th.Tensor]:
        features = self.policy.encode(self.policy.augmenter(obs))
        summary = self.policy.actor.summary(features)
        return summary.pop("action"), summary, features

    def _critics(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self.policy.critic(features, actions)
