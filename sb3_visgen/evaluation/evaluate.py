"""Returns on seen and unseen splits."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, is_vecenv_wrapped

from sb3_visgen.common.checks import as_count
from sb3_visgen.envs.registry import BENCHMARKS, find
from sb3_visgen.evaluation.matching import Normalization, unwrap_model
from sb3_visgen.evaluation.playing import EnvSource, open_matching_env, play, preserve_training_state
from sb3_visgen.evaluation.results import GeneralizationResult, SplitResult

Envs = str | Mapping[str, EnvSource]


def env_sources(envs: Envs, env_kwargs: Mapping[str, Any] | None = None) -> dict[str, EnvSource]:
    if isinstance(envs, str):
        if "split" in (env_kwargs or {}):
            raise ValueError("An id is evaluated on all its splits. To choose some, pass `{name: env}` instead.")
        return {split: partial(gym.make, envs, split=split, **(env_kwargs or {})) for split in find(envs).splits}
    if not isinstance(envs, Mapping) or not envs:
        raise ValueError(f"`envs` must be an id of sb3_visgen, or a dict of names and envs, got {envs!r}.")
    if env_kwargs:
        raise ValueError("`env_kwargs` applies to an id only.")
    return dict(envs)


def default_n_envs(env_id: str, n_episodes: int) -> int:
    """Batching pays for cheap envs. Those that render in 3D, need a server or are not ours come one at a time."""
    if env_id not in BENCHMARKS:
        return 1
    needs = find(env_id).requirements
    return 1 if needs.opengl or needs.server else min(n_episodes, 10)


def describe_env(venv: VecEnv) -> dict[str, Any]:
    """What tells one split from another: the env's id or class, its ``split``, and any ``VisualShift``."""
    inner = venv.get_attr("unwrapped", 0)[0] if isinstance(venv.unwrapped, DummyVecEnv) else None
    names = [name for name in ("spec", "split", "visual_shift") if venv.has_attr(name)]
    found = {name: venv.get_attr(name, 0)[0] for name in names}
    spec = found.pop("spec", None)
    return {"env": spec.id if spec else type(inner or venv.unwrapped).__name__} | {
        key: str(value) for key, value in found.items()
    }


def _run_episodes(model: PolicyPredictor, venv: VecEnv, n_episodes: int, seed: int, deterministic: bool) -> SplitResult:
    # Each env owes a fixed number of episodes. Taking the first to finish would favour short ones.
    n_envs = venv.num_envs
    monitored = is_vecenv_wrapped(venv, VecMonitor) or venv.env_is_wrapped(Monitor)[0]
    numbers, returns, lengths = np.arange(n_envs), np.zeros(n_envs), np.zeros(n_envs, dtype=int)
    episodes: dict[int, tuple[float, int, Any]] = {}
    steps = play(model, venv, seed, deterministic)
    while len(episodes) < n_episodes:
        step = next(steps)
        returns += step.rewards
        lengths += 1
        for env in np.flatnonzero(step.dones):
            info = step.infos[env]
            if monitored and "episode" not in info:  # An Atari life, not an episode
                continue
            episode = info["episode"] if monitored else {"r": returns[env], "l": lengths[env]}
            if numbers[env] < n_episodes:
                episodes[numbers[env]] = (float(episode["r"]), int(episode["l"]), info.get("is_success"))
            numbers[env] += n_envs
            returns[env] = lengths[env] = 0
    totals, counts, successes = map(list, zip(*(episodes[number] for number in sorted(episodes)), strict=True))
    has_successes = any(success is not None for success in successes)
    source = venv.get_attr("data_source", 0)[0] if venv.has_attr("data_source") else None
    return SplitResult(totals, counts, list(map(bool, successes)) if has_successes else None, source)


def evaluate_generalization(
    model: PolicyPredictor,
    envs: Envs,
    n_eval_episodes: int = 30,
    deterministic: bool = True,
    seed: int = 1_000_000,
    n_envs: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_normalize: Normalization = None,
) -> GeneralizationResult:
    """
    Play a model on seen and unseen splits.

    Frame stacking, transposition and ``VecNormalize`` statistics are carried over from training. Returns are in the
    env's own units. Global random generators and the policy's mode are left as they were.

    :param model: Anything with SB3's ``predict``, such as an algorithm, a policy or a ``MonteCarloPredictor``
    :param envs: An id of this package, for all its splits, or ``{name: env}``. Each env may be plain, vectorised,
        or a function that makes one. The seen split is ``train``, or else the first.
    :param n_eval_episodes: Episodes per split
    :param deterministic: Whether to take the most likely actions
    :param seed: Episode ``k`` of each split has ``seed + k``. A ``VecEnv`` is seeded once.
    :param n_envs: Copies of an id, or of a function's plain env, to play at once. It does not change the episodes.
    :param env_kwargs: Further arguments for an id
    :param vec_normalize: Statistics, or the path of saved ones, for a model that has no training env
    :return: The episodes of each split, which print as a table
    """
    as_count("n_eval_episodes", n_eval_episodes)
    as_count("seed", seed, minimum=0)
    sources = env_sources(envs, env_kwargs)
    if n_envs is None:
        n_envs = default_n_envs(envs, n_eval_episodes) if isinstance(envs, str) else 1
    splits, distilled_on = {}, []
    for name, source in sources.items():
        with (
            preserve_training_state(model, seed),
            open_matching_env(source, model, vec_normalize, as_count("n_envs", n_envs)) as venv,
        ):
            splits[name] = _run_episodes(model, venv, n_eval_episodes, seed, deterministic)
            if (envs_met := getattr(unwrap_model(model), "distilled_on", [])) and len(described := describe_env(venv)) > 1:
                distilled_on += [name] * (described in envs_met)
    settings = {"deterministic": deterministic, "seed": seed} | ({"distilled_on": distilled_on} if distilled_on else {})
    return GeneralizationResult(splits, settings)
