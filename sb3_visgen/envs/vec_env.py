"""Vectorise an environment id."""

from typing import Any

from stable_baselines3.common import env_util
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_visgen.checks import as_count, check_choice
from sb3_visgen.envs.procgen.vec_env import native_pool
from sb3_visgen.envs.registry import find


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

    Procgen games share one native pool. Several MuJoCo-rendered environments get a process each, so such a script
    needs ``if __name__ == "__main__":``, as for any ``SubprocVecEnv``.

    :param env_id: One of this package's ids
    :param split: One of ``splits(env_id)``
    :param n_envs: Number of parallel environments
    :param seed: Seed of the first environment; the others count up from it
    :param env_kwargs: Further arguments of the environment
    :param kwargs: Further arguments of SB3's ``make_vec_env``, such as ``monitor_dir`` or ``wrapper_class``
    :return: The environments, each with a ``Monitor``
    """
    env_kwargs = {"split": split, **(env_kwargs or {})}
    benchmark = find(env_id)
    check_choice("split", env_kwargs["split"], benchmark.splits)
    benchmark.requirements.require()
    if as_count("n_envs", n_envs) > 1 and benchmark.requirements.opengl:
        kwargs.setdefault("vec_env_cls", SubprocVecEnv)
    # The module prefix makes the workers of a SubprocVecEnv register our ids.
    venv = env_util.make_vec_env(f"sb3_visgen:{env_id}", n_envs, seed, env_kwargs=env_kwargs, **kwargs)
    return native_pool(venv)
