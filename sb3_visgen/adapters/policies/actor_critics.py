"""PPO, A2C, TRPO and MaskablePPO."""

from typing import Any

import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from torch import nn
from torch.distributions import Distribution

from sb3_visgen.adapters.policies.base import Decision, PolicyAdapter, ScoreSource, continuous_decision, unscale_actions
from sb3_visgen.robust.outputs import Context, Outputs


def _parts(distribution: Any) -> list[Any]:
    """The torch distributions inside one of SB3's, which is itself overwritten by the policy's next call."""
    parts = getattr(distribution, "distributions", None) or distribution.distribution
    return list(parts) if isinstance(parts, list) else [parts]


def logits_of(distribution: Any) -> th.Tensor:
    return th.cat([part.logits for part in _parts(distribution)], dim=1)


class ActorCriticAdapter(PolicyAdapter):
    @property
    def score_source(self) -> ScoreSource | None:
        if isinstance(self.policy.action_space, spaces.Box):
            return None
        return ScoreSource(self.policy, "get_distribution", self._scores)

    def _scores(self, result: Any) -> th.Tensor:
        return logits_of(result)

    def decide(
        self, obs: Any, deterministic: bool = True, state: Any = None, starts: Any = None, masks: Any = None
    ) -> Decision:
        distribution = self.policy.get_distribution(obs, masks) if self.masked else self.policy.get_distribution(obs)
        return self._decision(distribution, deterministic)

    def outputs(self, obs: Any, context: Context) -> Outputs:
        return self._outputs(*self._features(obs), context)

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Outputs:
        feeds_actor = extractor is self.policy.pi_features_extractor
        feeds_critic = extractor is self.policy.vf_features_extractor
        return Outputs(
            distributions=self._allowed(features, batch) if feeds_actor else None,
            estimates={"value": self._value(features)} if feeds_critic else {},
        )

    def _features(self, obs: Any) -> tuple[th.Tensor, th.Tensor]:
        """Those of the actor and of the critic."""
        features = self.policy.extract_features(obs)
        return features if isinstance(features, tuple) else (features, features)

    def _allowed(self, features: th.Tensor, batch: Any) -> list[Distribution]:
        distribution = self._distribution(features)
        if self.masked and batch is not None:
            distribution.apply_masking(batch.action_masks[: len(features)])
        return _parts(distribution)

    def _outputs(self, actor: th.Tensor, critic: th.Tensor, context: Context) -> Outputs:
        space, distribution = self.policy.action_space, self._distribution(actor)
        estimates = {"value": self._value(critic)}
        if isinstance(space, spaces.Box):
            actions = distribution.mode()
            return Outputs(unscale_actions(actions, space) if self.policy.squash_output else actions, estimates=estimates)
        masks = None
        if self.masked and context.action_masks is not None:
            masks = context.action_masks.flatten(1)
            distribution.apply_masking(masks)
        log_probs = logits_of(distribution)
        if isinstance(space, spaces.MultiBinary):
            log_probs = F.logsigmoid(th.cat([log_probs, -log_probs], dim=1))
        return Outputs(log_probs=log_probs, estimates=estimates, context=Context(action_masks=masks))

    def _distribution(self, features: th.Tensor) -> Any:
        return self.policy._get_action_dist_from_latent(self.policy.mlp_extractor.forward_actor(features))

    def _value(self, features: th.Tensor) -> th.Tensor:
        return self.policy.value_net(self.policy.mlp_extractor.forward_critic(features))

    def _decision(self, distribution: Any, deterministic: bool) -> Decision:
        actions, parts = distribution.get_actions(deterministic), _parts(distribution)
        if isinstance(self.policy.action_space, spaces.Box):
            return continuous_decision(actions, distribution.mode())
        votes = [part.probs for part in parts]
        if isinstance(self.policy.action_space, spaces.MultiBinary):
            votes = list(th.stack([1 - votes[0], votes[0]], dim=2).unbind(1))
        log_probs = [part.log_prob(part.mode).reshape(len(actions), -1) for part in parts]
        return Decision(actions, th.cat(log_probs, dim=1).sum(1), votes)


class MaskableAdapter(ActorCriticAdapter):
    masked = True
