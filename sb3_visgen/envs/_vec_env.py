"""Vectorise an environment id."""

from typing import Any

from stable_baselines3.common import env_util
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen._checks import as_count, check_choice
from sb3_visgen.envs._procgen.vec_env import native_pool
from sb3_visgen.envs._registry import find


def make_vec_env(
    env_id: str,
    split: str = "train",
    n_envs: int = 1,
    seed: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    **kwargs: Any,
) -> VecEnv:
    """
    Create the fastest monitored ``VecEnv`` for a split.

    :param env_id: One of this package's ids
    :param split: One of ``splits(env_id)``
    :param n_envs: Number of parallel environments
    :param seed: Seed of the first environment; the others count up from it
    :param env_kwargs: Further arguments of the environment
    :param kwargs: Further arguments of SB3's ``make_vec_env``, such as ``monitor_dir`` or ``wrapper_class``
    """
    env_kwargs = {"split": split, **(env_kwargs or {})}
    check_choice("split", env_kwargs["split"], find(env_id).splits)
    # The module prefix makes the workers of a SubprocVecEnv register our ids.
    venv = env_util.make_vec_env(f"sb3_visgen:{env_id}", as_count("n_envs", n_envs), seed, env_kwargs=env_kwargs, **kwargs)
    return native_pool(venv)
