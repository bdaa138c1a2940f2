"""Turn what a user passes as ``envs`` into named splits."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from sb3_visgen.adapters.specs import env_spec
from sb3_visgen.envs.effects import SHIFTS
from sb3_visgen.envs.registry import BENCHMARKS, find
from sb3_visgen.envs.shift import STRENGTHS, EnvSource, VisualShift, is_factory, shift_grid, shifted_envs
from sb3_visgen.evaluation.playing import opened

Envs = str | EnvSource | Mapping[str, EnvSource]


def is_benchmark(env_id: str) -> bool:
    """Whether it is one of ours. A misspelt one gets an error that names the closest."""
    if env_id.lower().startswith("visgen/") and env_id not in gym.registry:
        find(env_id)
    return env_id in BENCHMARKS


def env_sources(
    envs: Envs, env_kwargs: Mapping[str, Any] | None = None, layout: Mapping[str, Any] | None = None
) -> dict[str, EnvSource]:
    """A benchmark's splits, the user's own, or else one env under each shift of the default grid."""
    if isinstance(envs, str) and is_benchmark(envs):
        if "split" in (env_kwargs or {}):
            raise ValueError("An id is evaluated on all its splits. To choose some, pass `{name: env}` instead.")
        return {split: partial(gym.make, envs, split=split, **(env_kwargs or {})) for split in find(envs).splits}
    if isinstance(envs, str):
        return _shifted(partial(gym.make, envs, **(env_kwargs or {})), layout or {})
    if env_kwargs:
        raise ValueError("`env_kwargs` applies to an id only.")
    if isinstance(envs, Mapping) and envs:
        return dict(envs)
    if isinstance(envs, Mapping | list | tuple):
        raise ValueError(f"`envs` must be an id, an env, its factory, or a dict of names and envs, got {envs!r}.")
    return _shifted(envs, layout or {})


def _shifted(source: EnvSource, layout: Mapping[str, Any]) -> dict[str, EnvSource]:
    """One env is shifted at once, so that a description that does not fit is refused before any episode is played."""
    with opened(source) as env:
        if not env_spec(env, layout).images:
            warnings.warn(f"Found no image to shift in {env.observation_space}. Name one in `image_keys`.", stacklevel=4)
            return {"train": source}
        VisualShift(env, SHIFTS[0], **layout)
    if not is_factory(source):
        return shifted_envs(env, **layout)
    grid = shift_grid(SHIFTS, STRENGTHS)  # Each env is made only when it is played.
    return {"train": source} | {name: partial(VisualShift, source, *shift, **layout) for name, shift in grid.items()}


def default_n_envs(env_id: str, n_episodes: int) -> int:
    """Batching pays for cheap envs. Those that render in 3D, need a server or are not ours come one at a time."""
    if env_id not in BENCHMARKS:
        return 1
    needs = find(env_id).requirements
    return 1 if needs.opengl or needs.server else min(n_episodes, 10)
