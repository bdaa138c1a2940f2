"""Play a model in an env without disturbing either's training."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_visgen.common.random_streams import fork_global_rngs
from sb3_visgen.common.temporary import eval_mode, patch
from sb3_visgen.evaluation.matching import Normalization, match_training, unwrap_model, vectorize

# An env, or a function that makes one, which is then closed after use.
EnvSource = gym.Env | VecEnv | Callable[[], gym.Env | VecEnv]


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
            if hasattr(owner, name):
                stack.enter_context(patch(owner, name, np.random.default_rng(seed)))
        yield


@contextmanager
def open_matching_env(
    source: EnvSource, predictor: Any, normalization: Normalization = None, n_envs: int = 1
) -> Iterator[VecEnv]:
    """A VecEnv that matches the model's training env. A function that makes plain envs is called ``n_envs`` times."""
    with ExitStack() as stack:
        envs: list[Any] = []
        while not envs or (callable(source) and isinstance(envs[0], gym.Env) and len(envs) < n_envs):
            envs.append(source() if callable(source) else source)
            if callable(source):
                stack.callback(envs[-1].close)
        if not isinstance(envs[0], gym.Env | VecEnv):
            raise ValueError(f"Expected a Gymnasium env, a VecEnv or a function that makes one, got {envs[0]!r}.")
        venv = envs[0] if isinstance(envs[0], VecEnv) else vectorize(envs, predictor)
        if (normalize := unwrap_vec_normalize(venv)) is not None:
            stack.enter_context(patch(normalize, "training", False))
            stack.enter_context(patch(normalize, "norm_reward", False))
        yield match_training(venv, predictor, normalization)


def play(predictor: Any, venv: VecEnv, seed: int, deterministic: bool) -> Iterator[Step]:
    """Steps without end, each with the observations that its actions answered."""
    masked = isinstance(policy_of(predictor), MaskableActorCriticPolicy) and is_masking_supported(venv)
    venv.seed(seed)
    observations: Any = venv.reset()
    state, starts = None, np.ones(venv.num_envs, dtype=bool)
    while True:
        masks = {"action_masks": get_action_masks(venv)} if masked else {}
        actions, state = predictor.predict(
            observations, state=state, episode_start=starts, deterministic=deterministic, **masks
        )
        next_observations, rewards, starts, infos = venv.step(actions)
        yield Step(observations, actions, rewards, starts, infos)
        observations = next_observations
