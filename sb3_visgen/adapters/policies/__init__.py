"""The one place that knows how the policies of each family are built."""

from typing import Any

from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.crossq.policies import CrossQPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from sb3_visgen.adapters.policies.actor_critics import ActorCriticAdapter, MaskableAdapter
from sb3_visgen.adapters.policies.base import PolicyAdapter, action_bounds, outermost_extractors, unscale_actions
from sb3_visgen.adapters.policies.off_policy import DeterministicAdapter, GaussianAdapter, SharedEncoderAdapter
from sb3_visgen.adapters.policies.q_networks import QNetworkAdapter, QuantileNetworkAdapter
from sb3_visgen.adapters.policies.recurrent import RecurrentAdapter

__all__ = [
    "FAMILIES",
    "PolicyAdapter",
    "SharedEncoderAdapter",
    "action_bounds",
    "adapt",
    "outermost_extractors",
    "uncompiled",
    "unscale_actions",
]

# Our own policies add themselves.
FAMILIES: dict[type, type[PolicyAdapter]] = {
    object: PolicyAdapter,
    ActorCriticPolicy: ActorCriticAdapter,
    MaskableActorCriticPolicy: MaskableAdapter,
    RecurrentActorCriticPolicy: RecurrentAdapter,
    DQNPolicy: QNetworkAdapter,
    QRDQNPolicy: QuantileNetworkAdapter,
    TD3Policy: DeterministicAdapter,
    SACPolicy: GaussianAdapter,
    TQCPolicy: GaussianAdapter,
    CrossQPolicy: GaussianAdapter,
}


def uncompiled(module: Any) -> Any:
    """The module that ``torch.compile`` has wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def adapt(policy: Any) -> PolicyAdapter:
    family = next(FAMILIES[kind] for kind in type(uncompiled(policy)).__mro__ if kind in FAMILIES)
    return family(policy)
