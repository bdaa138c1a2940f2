"""
Change an SB3 policy that has no algorithm.

It is never built anew, as a policy does not know all the arguments with which it was made.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_visgen.adapters.policies import outermost_extractors
from sb3_visgen.distillation.front_ends import wrap_extractors
from sb3_visgen.extractors import FrontEndExtractor


def insert_front_ends(policy: Any, extractor_kwargs: dict[str, Any]) -> None:
    """Put each of its extractors into a ``FrontEndExtractor`` that has those arguments."""
    front_ends = []
    for old in outermost_extractors(policy):
        front_ends.append(FrontEndExtractor(old._observation_space, **extractor_kwargs).to(policy.device))
        if isinstance(old, FrontEndExtractor):
            front_ends[-1].front_ends.load_state_dict(old.front_ends.state_dict(), strict=False)
    wrap_extractors(policy, front_ends)
    policy.features_extractor_class, policy.features_extractor_kwargs = FrontEndExtractor, extractor_kwargs


def accepted_arguments(build: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> dict[str, Any] | None:
    """
    Build a policy from the arguments, without those that its class sets itself, as imitation's do with ``net_arch``.

    :return: The arguments that it took, or None if its class sets the extractor
    """
    try:
        build(arguments)
    except TypeError as error:
        refused = next((name for name in arguments if f"keyword argument {name!r}" in str(error)), None)
        if refused is None:
            raise
        if refused.startswith("features_extractor"):
            return None
        return accepted_arguments(build, {name: value for name, value in arguments.items() if name != refused})
    return arguments


def _forgotten_arguments(policy: Any) -> dict[str, Any]:
    """Those that shape the weights, and that SB3 leaves out of a policy's file."""
    arguments: dict[str, Any] = {}
    if isinstance(policy, ActorCriticPolicy) and not policy.share_features_extractor:
        arguments["share_features_extractor"] = False
    if isinstance(policy, RecurrentActorCriticPolicy):
        arguments["n_lstm_layers"], _, arguments["lstm_hidden_size"] = policy.lstm_hidden_state_shape
        arguments |= {name: getattr(policy, name) for name in ("shared_lstm", "enable_critic_lstm", "lstm_kwargs")}
    return arguments


def keep_loadable(policy: Any) -> None:
    """Make its ``save`` write arguments from which its own class builds it again, wherever there are such."""
    usual = type(policy)._get_constructor_parameters(policy)
    arguments = usual | _forgotten_arguments(policy)
    with suppress(TypeError):  # If its class needs arguments of its own, only a class above it can load the file.
        arguments = accepted_arguments(lambda kwargs: type(policy)(**kwargs), arguments) or arguments
    vars(policy).pop("_get_constructor_parameters", None)
    if arguments.keys() != usual.keys():
        policy._get_constructor_parameters = partial(dict, arguments)
