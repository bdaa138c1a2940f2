"""Play a model in an env without disturbing either's training."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.adapters.torch_weights import has_torch_weights
from sb3_visgen.envs.shift import EnvSource, is_factory, make_if_factory
from sb3_visgen.envs.vec_layers import attribute, complete
from sb3_visgen.evaluation.episodes import GAME_OVER
from sb3_visgen.evaluation.matching import match_training, unwrap_model, vectorize
from sb3_visgen.observations.entries import to_entries
from sb3_visgen.patching import eval_mode, patch
from sb3_visgen.randomness import fork_global_rngs


class Step(NamedTuple):
    observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]


def policy_of(predictor: Any) -> Any:
    model = unwrap_model(predictor)
    return getattr(model, "policy", model)


@contextmanager
def preserve_training_state(predictor: Any, seed: int) -> Iterator[None]:
    """Seed everything that acting draws from, and afterwards put it and the policy's mode back."""
    policy = policy_of(predictor)
    with ExitStack() as stack:
        if isinstance(policy, th.nn.Module):
            stack.enter_context(eval_mode(policy))
        stack.enter_context(fork_global_rngs(seed))
        # DQN explores through its action space, and Monte Carlo inference has a generator of its own.
        space = getattr(unwrap_model(predictor), "action_space", None)
        for owner, name in [(space, "_np_random"), (predictor, "_rng"), (getattr(policy, "_predictor", None), "_rng")]:
            if isinstance(getattr(owner, name, False), np.random.Generator | None):
                stack.enter_context(patch(owner, name, np.random.default_rng(seed)))
        yield


@contextmanager
def opened(source: EnvSource) -> Iterator[Any]:
    """The env, with all of SB3's interface if it is vectorised. One that a function has made is closed after use."""
    env = make_if_factory(source)
    env = complete(env) if isinstance(env, VecEnv) else env
    try:
        yield env
    finally:
        if is_factory(source):
            env.close()


@contextmanager
def open_matching_env(
    source: EnvSource,
    predictor: Any,
    normalization: Normalization = None,
    n_envs: int = 1,
    watch: Callable[[VecEnv], AbstractContextManager[VecEnv]] = nullcontext,
) -> Iterator[VecEnv]:
    """
    A VecEnv that matches the model's training env.

    A function that makes plain envs is called ``n_envs`` times. ``watch`` gets the env before it is made to match.
    """
    with ExitStack() as stack:
        venv = stack.enter_context(opened(source))
        if not isinstance(venv, VecEnv):
            n_others = n_envs - 1 if is_factory(source) else 0
            others = [stack.enter_context(opened(source)) for _ in range(n_others)]
            venv = vectorize([venv, *others], predictor)
        venv = stack.enter_context(watch(venv))
        if (normalize := unwrap_vec_normalize(venv)) is not None:
            # It is lent the model's statistics, and gets its own back.
            for name, value in {"training": False, "norm_reward": False, "obs_rms": vars(normalize).get("obs_rms")}.items():
                stack.enter_context(patch(normalize, name, value))
        yield match_training(venv, predictor, normalization)


@contextmanager
def hook_every_module(policy: th.nn.Module, hook: Callable[[th.nn.Module, Any, Any], None]) -> Iterator[None]:
    """Call ``hook`` after each module of the policy, which is in eval mode meanwhile."""
    with ExitStack() as stack, eval_mode(policy):
        for module in policy.modules():
            stack.enter_context(module.register_forward_hook(hook))
        yield


def _refusing_nan(policy: Any, observations: Any) -> Any:
    """The context in which to predict. A NaN that reaches a Q-network picks the first action, which looks like a policy."""
    entries = to_entries(observations).items()
    keys = [key for key, x in entries if isinstance(x, np.ndarray) and x.dtype.kind == "f" and not np.isfinite(x).all()]
    if not keys:
        return nullcontext()
    message = f"The env has given NaN or infinite values in {', '.join(map(repr, keys))}"
    if not has_torch_weights(policy):
        warnings.warn(f"{message}, on which the agent may be acting blindly.", stacklevel=1)
        return nullcontext()

    def check(module: th.nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(module, th.nn.Linear) and not output.isfinite().all():  # An extractor may have filled them in.
            raise ValueError(f"{message}, and the model cannot act on them. Replace them in a wrapper, as in training.")

    return hook_every_module(policy, check)


def play(predictor: Any, venv: VecEnv, seed: int, deterministic: bool) -> Iterator[Step]:
    """Steps without end, each with the observations that its actions answered."""
    policy = policy_of(predictor)
    masked = isinstance(policy, MaskableActorCriticPolicy) and is_masking_supported(venv)
    if attribute(venv, GAME_OVER) is not None:  # An env that was left in the middle of a game would go on with it.
        venv.env_method("set_wrapper_attr", GAME_OVER, True)
    venv.seed(seed)
    observations: Any = venv.reset()
    state, starts = None, np.ones(venv.num_envs, dtype=bool)
    while True:
        masks = {"action_masks": get_action_masks(venv)} if masked else {}
        with _refusing_nan(policy, observations):
            actions, state = predictor.predict(
                observations, state=state, episode_start=starts, deterministic=deterministic, **masks
            )
        next_observations, rewards, starts, infos = venv.step(actions)
        yield Step(observations, actions, rewards, starts, infos)
        observations = next_observations
