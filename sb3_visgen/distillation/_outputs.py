"""What a policy of any family says about a batch, in terms that teacher and student can be compared by."""

from typing import Any

import torch as th
import torch.nn.functional as F
from gymnasium import spaces

from sb3_visgen._sb3 import is_recurrent, q_values, torch_distributions

Outputs = dict[str, th.Tensor]


def _from_distribution(policy: Any, distribution: Any) -> Outputs:
    space = policy.action_space
    if isinstance(space, spaces.Box):
        actions = distribution.mode()
        if policy.squash_output:
            return {"action": actions}
        low, high = (
            th.as_tensor(bound.ravel(), dtype=actions.dtype, device=actions.device) for bound in (space.low, space.high)
        )
        return {"action": 2 * (actions - low) / (high - low) - 1}
    parts: list[Any] = torch_distributions(distribution)
    if isinstance(space, spaces.MultiBinary):
        return {"log_probs": F.logsigmoid(th.cat([parts[0].logits, -parts[0].logits], dim=1))}
    return {"log_probs": th.cat([part.logits for part in parts], dim=1)}


def _actor_critic(policy: Any, obs: Any, memory: th.Tensor | None, starts: th.Tensor | None) -> Outputs:
    features = policy.extract_features(obs)
    actor, critic = features if isinstance(features, tuple) else (features, features)
    outputs = {}
    if is_recurrent(policy):
        assert memory is not None
        # Each window starts from the teacher's memory, which stays meaningful only while the features agree.
        outputs["features"] = actor
        states = [state.contiguous() for state in memory.movedim(0, 2)]
        actor, after = policy._process_sequence(actor, tuple(states[:2]), starts, policy.lstm_actor)
        if policy.lstm_critic is not None:
            critic, critic_after = policy._process_sequence(critic, tuple(states[2:]), starts, policy.lstm_critic)
        else:
            critic, critic_after = actor.detach() if policy.shared_lstm else policy.critic(critic), after
        outputs["next_memory"] = th.stack([*after, *critic_after]).movedim(2, 0)
    outputs["value"] = policy.value_net(policy.mlp_extractor.forward_critic(critic))
    return outputs | _from_distribution(policy, policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(actor)))


def _off_policy(policy: Any, obs: Any, probes: th.Tensor | None) -> Outputs:
    """The action, and the critics' values of ``probes``, which are by default that action and a random one."""
    if hasattr(policy, "encode"):  # DrQ and DrQ-v2
        features = policy.encode(policy.augmenter(obs))
        outputs, critics = policy.actor.summary(features), lambda actions: policy.critic(features, actions)
    else:
        if hasattr(policy.actor, "get_action_dist_params"):
            mean, log_std, sde = policy.actor.get_action_dist_params(obs)
            outputs = {"action": mean.tanh()} | ({} if sde else {"std": log_std.exp()})
        else:
            outputs = {"action": policy.actor(obs)}
        # The critic's own forward would encode once per probe.
        features = policy.critic.extract_features(obs, policy.critic.features_extractor)

        def critics(actions: th.Tensor) -> th.Tensor:
            return th.cat([network(th.cat([features, actions], dim=1)) for network in policy.critic.q_networks], dim=1)

    if probes is None:
        probes = th.stack([outputs["action"].detach(), 2 * th.rand_like(outputs["action"]) - 1], dim=1)
    return outputs | {"probes": probes, "critics": th.cat([critics(actions) for actions in probes.unbind(1)], dim=1)}


def read_outputs(
    policy: Any, obs: Any, memory: th.Tensor | None = None, starts: th.Tensor | None = None, probes: th.Tensor | None = None
) -> Outputs:
    """
    :param obs: A batch in the env's units. For a recurrent policy, windows of equal length, one after another.
    :param memory: The LSTM states at the start of each window, as (windows, 4, layers, size)
    :param starts: Which rows begin an episode
    :param probes: Actions for the critics to value, as (batch, probes, actions)
    """
    if hasattr(policy, "quantile_net"):
        quantiles = policy.quantile_net(obs)
        return {"q": quantiles.mean(1), "quantiles": quantiles}
    if (values := q_values(policy, obs)) is not None:
        return {"q": values}
    if hasattr(policy, "mlp_extractor"):
        return _actor_critic(policy, obs, memory, starts)
    if hasattr(policy, "actor"):
        return _off_policy(policy, obs, probes)
    raise ValueError(f"Cannot distil a {type(policy).__name__}, which is no actor-critic and no Q-network.")
