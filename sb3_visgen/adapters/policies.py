"""The one place that knows how the policies of each family are built."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.distributions import Distribution

from sb3_visgen.devices import without_cudnn
from sb3_visgen.observations.entries import count_rows

Outputs = dict[str, th.Tensor]


class Decision(NamedTuple):
    """
    :param actions: The actions, before any clipping or rescaling
    :param confidence: How firmly each row prefers its best action
    :param votes: For each part of a discrete action, what an ensemble averages before it takes the largest
    :param state: The next state of a recurrent policy
    """

    actions: th.Tensor
    confidence: th.Tensor
    votes: Sequence[th.Tensor] = ()
    state: Any = None


class Heads(NamedTuple):
    """What a policy makes of one extractor's features. A part is None if those features do not determine it."""

    distributions: list[Distribution] | None = None
    values: th.Tensor | None = None
    actions: th.Tensor | None = None


def _parts(distribution: Any) -> list[Any]:
    """The torch distributions inside one of SB3's, which is itself overwritten by the policy's next call."""
    parts = getattr(distribution, "distributions", None) or distribution.distribution
    return list(parts) if isinstance(parts, list) else [parts]


def sharp_log_probs(values: th.Tensor, reference: th.Tensor) -> th.Tensor:
    """Action values as a policy, on the scale of the gaps in ``reference``. Values that are close still decide the action."""
    temperature = (reference.amax(1) - reference.mean(1)).mean().clamp(min=1e-8) / 4
    return (values / temperature).log_softmax(1)


def action_bounds(space: Any, like: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """The middle of a ``Box`` of actions and half its width, which is finite even between the largest floats."""
    half_low, half_high = (like.new_tensor(bound.ravel() / 2) for bound in (space.low, space.high))
    return half_high + half_low, half_high - half_low


def unscale_actions(actions: th.Tensor, space: Any) -> th.Tensor:
    """From [-1, 1] to the env's units."""
    middle, half_width = action_bounds(space, actions)
    return middle + half_width * actions


def _continuous(actions: th.Tensor, mean: th.Tensor) -> Decision:
    # The log-probability is flat at the mean. The gradient of half the squared length moves the action along itself.
    return Decision(actions, 0.5 * mean.flatten(1).square().sum(1))


class PolicyAdapter:
    """Any policy. Its subclasses know a family each; get the right one from :func:`adapt`."""

    # Whether it takes its best action even when it is not asked to be deterministic
    greedy = False
    recurrent = False

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    @property
    def acting_extractor(self) -> Any:
        """The one that ``predict`` uses. Policies build their actor or online network first."""
        return outermost_extractors(self.policy)[0]

    def decide(
        self, obs: Any, deterministic: bool = True, state: Any = None, starts: Any = None, masks: Any = None
    ) -> Decision:
        """Act on a batch of tensors. The other arguments are those of ``predict``."""
        actions = self.policy._predict(obs, deterministic)
        return _continuous(actions, actions)

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Heads:
        """``features`` are those of the first rows of ``batch``, a rollout buffer's samples with any masks and LSTM states."""
        return Heads()

    def outputs(self, obs: Any, context: Outputs) -> Outputs:
        """
        All that the policy says about a batch, in terms that a teacher and a student can be compared by.

        A continuous ``action`` is in the env's units, and is not clipped.

        :param obs: A batch in the env's units. For a recurrent policy, windows of equal length, one after another.
        :param context: May hold ``memory``, the LSTM states before each window as (windows, 4, layers, size); ``starts``,
            the rows that begin an episode; ``probes``, actions for the critics to value as (rows, probes, actions); and
            ``action_masks``, the actions that are allowed
        """
        raise ValueError(f"Cannot distil a {type(self.policy).__name__}, which is no actor-critic and no Q-network.")


class _QNetwork(PolicyAdapter):
    greedy = True

    def decide(self, obs: Any, *args: Any, **kwargs: Any) -> Decision:
        values = self.outputs(obs, {})["q"]
        return Decision(values.argmax(1), values.log_softmax(1).amax(1), [values])

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Heads:
        return Heads(values=self.policy.q_net.q_net(features))

    def outputs(self, obs: Any, context: Outputs) -> Outputs:
        return {"q": self.policy.q_net(obs)}


class _QuantileNetwork(_QNetwork):
    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Heads:
        return Heads(
            values=self.policy.quantile_net.quantile_net(features).unflatten(1, (self.policy.n_quantiles, -1)).mean(1)
        )

    def outputs(self, obs: Any, context: Outputs) -> Outputs:
        quantiles = self.policy.quantile_net(obs)
        return {"q": quantiles.mean(1), "quantiles": quantiles}


class _ActorCritic(PolicyAdapter):
    def decide(
        self, obs: Any, deterministic: bool = True, state: Any = None, starts: Any = None, masks: Any = None
    ) -> Decision:
        return self._decision(self.policy.get_distribution(obs, *([] if masks is None else [masks])), deterministic)

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Heads:
        return Heads(
            self._masked(features, batch) if extractor is self.policy.pi_features_extractor else None,
            self._value(features) if extractor is self.policy.vf_features_extractor else None,
        )

    def _masked(self, features: th.Tensor, batch: Any) -> list[Distribution]:
        distribution = self._distribution(features)
        if hasattr(batch, "action_masks"):
            distribution.apply_masking(batch.action_masks[: len(features)])
        return _parts(distribution)

    def outputs(self, obs: Any, context: Outputs) -> Outputs:
        features = self.policy.extract_features(obs)
        actor, critic = features if isinstance(features, tuple) else (features, features)
        return self._outputs(actor, critic, context)

    def _outputs(self, actor: th.Tensor, critic: th.Tensor, context: Outputs) -> Outputs:
        space, distribution, outputs = self.policy.action_space, self._distribution(actor), {"value": self._value(critic)}
        if isinstance(space, spaces.Box):
            actions = distribution.mode()
            return outputs | {"action": unscale_actions(actions, space) if self.policy.squash_output else actions}
        if "action_masks" in context and hasattr(distribution, "apply_masking"):
            outputs["action_masks"] = context["action_masks"].flatten(1)
            distribution.apply_masking(outputs["action_masks"])
        logits = th.cat([part.logits for part in _parts(distribution)], dim=1)
        is_binary = isinstance(space, spaces.MultiBinary)
        return outputs | {"log_probs": F.logsigmoid(th.cat([logits, -logits], dim=1)) if is_binary else logits}

    def _distribution(self, features: th.Tensor) -> Any:
        return self.policy._get_action_dist_from_latent(self.policy.mlp_extractor.forward_actor(features))

    def _value(self, features: th.Tensor) -> th.Tensor:
        return self.policy.value_net(self.policy.mlp_extractor.forward_critic(features))

    def _decision(self, distribution: Any, deterministic: bool) -> Decision:
        actions, parts = distribution.get_actions(deterministic), _parts(distribution)
        if isinstance(self.policy.action_space, spaces.Box):
            return _continuous(actions, distribution.mode())
        votes = [part.probs for part in parts]
        if isinstance(self.policy.action_space, spaces.MultiBinary):
            votes = list(th.stack([1 - votes[0], votes[0]], dim=2).unbind(1))
        log_probs = [part.log_prob(part.mode).reshape(len(actions), -1) for part in parts]
        return Decision(actions, th.cat(log_probs, dim=1).sum(1), votes)


class _Recurrent(_ActorCritic):
    recurrent = True

    def decide(
        self, obs: Any, deterministic: bool = True, state: Any = None, starts: Any = None, masks: Any = None
    ) -> Decision:
        n_layers, _, size = self.policy.lstm_hidden_state_shape
        state = (np.zeros((n_layers, count_rows(obs), size)),) * 2 if state is None else state
        parts = (*state, np.zeros(count_rows(obs)) if starts is None else starts)
        hidden, cell, starts = (th.tensor(part, dtype=th.float32, device=self.policy.device) for part in parts)
        with without_cudnn() if th.is_grad_enabled() else nullcontext():  # cuDNN differentiates no LSTM in eval mode.
            distribution, state = self.policy.get_distribution(obs, (hidden, cell), starts)
        return self._decision(distribution, deterministic)._replace(state=state)

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Heads:
        if batch is None or extractor is not self.policy.pi_features_extractor:
            return Heads()
        n_sequences = batch.lstm_states.pi[0].shape[1] * len(features) // len(batch.episode_starts)
        states = tuple(state[:, :n_sequences].contiguous() for state in batch.lstm_states.pi)
        latent, _ = self.policy._process_sequence(
            features, states, batch.episode_starts[: len(features)], self.policy.lstm_actor
        )
        return Heads(self._masked(latent, batch))

    def _outputs(self, actor: th.Tensor, critic: th.Tensor, context: Outputs) -> Outputs:
        policy, features, starts = self.policy, actor, context["starts"]
        n_layers, _, size = policy.lstm_hidden_state_shape
        memory = context["memory"] if "memory" in context else actor.new_zeros(len(actor), 4, n_layers, size)
        states = [state.contiguous() for state in memory.movedim(0, 2)]
        actor, after = policy._process_sequence(actor, tuple(states[:2]), starts, policy.lstm_actor)
        if policy.lstm_critic is not None:
            critic, critic_after = policy._process_sequence(critic, tuple(states[2:]), starts, policy.lstm_critic)
        else:
            critic, critic_after = actor.detach() if policy.shared_lstm else policy.critic(critic), after
        # Each window starts from the teacher's memory, which stays meaningful only while the features agree.
        own = {"features": features, "memory": memory, "next_memory": th.stack([*after, *critic_after]).movedim(2, 0)}
        return own | {"starts": starts} | super()._outputs(actor, critic, context)


class _OffPolicy(PolicyAdapter):
    """SAC, TD3 and their relatives. By default, the critics value the policy's action and a random one."""

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Heads:
        return Heads(actions=self._action(features)) if extractor is self.acting_extractor else Heads()

    def _action(self, features: th.Tensor) -> th.Tensor:
        actor = self.policy.actor
        return actor.mu(actor.latent_pi(features)).tanh() if hasattr(actor, "latent_pi") else actor.mu(features)

    def outputs(self, obs: Any, context: Outputs) -> Outputs:
        outputs, features = self._act(obs)
        action = outputs["action"].detach()
        probes = context["probes"] if "probes" in context else th.stack([action, 2 * th.rand_like(action) - 1], dim=1)
        values = [self._critics(features, actions) for actions in probes.unbind(1)]
        outputs["action"] = unscale_actions(outputs["action"], self.policy.action_space)
        return outputs | {"probes": probes, "critics": th.cat(values, dim=1)}

    def _act(self, obs: Any) -> tuple[Outputs, th.Tensor]:
        """The actor's outputs, and the critics' features, which their own forward would compute once per probe."""
        actor, critic = self.policy.actor, self.policy.critic
        features = critic.extract_features(obs, critic.features_extractor)
        if not hasattr(actor, "get_action_dist_params"):
            return {"action": actor(obs)}, features
        mean, log_std, sde = actor.get_action_dist_params(obs)
        return {"action": mean.tanh()} | ({} if sde else {"std": log_std.exp()}), features

    def _critics(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return th.cat([network(th.cat([features, actions], dim=1)) for network in self.policy.critic.q_networks], dim=1)


class _SharedEncoder(_OffPolicy):
    """DrQ and DrQ-v2."""

    def _action(self, features: th.Tensor) -> th.Tensor:
        return self.policy.actor(features, deterministic=True)

    def _act(self, obs: Any) -> tuple[Outputs, th.Tensor]:
        features = self.policy.encode(self.policy.augmenter(obs))
        return self.policy.actor.summary(features), features

    def _critics(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self.policy.critic(features, actions)


# The first attribute that a policy has tells its family.
_FAMILIES = {"quantile_net": _QuantileNetwork, "q_net": _QNetwork, "lstm_actor": _Recurrent, "mlp_extractor": _ActorCritic}
_FAMILIES |= {"encode": _SharedEncoder, "actor": _OffPolicy}


def adapt(policy: Any) -> PolicyAdapter:
    return next((family for name, family in _FAMILIES.items() if hasattr(policy, name)), PolicyAdapter)(policy)


def outermost_extractors(module: nn.Module) -> list[Any]:
    """The extractors of actor, critics and targets, each once, without those that they hold."""
    if isinstance(module, BaseFeaturesExtractor):
        return [module]
    return list(dict.fromkeys(extractor for child in module.children() for extractor in outermost_extractors(child)))
