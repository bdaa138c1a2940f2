"""Every environment id, with its splits and needs."""

import difflib
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from sb3_visgen.envs import _collect, _requirements
from sb3_visgen.envs._procgen import env as _procgen


@dataclass(frozen=True)
class Benchmark:
    env_class: type[gym.Env]
    splits: tuple[str, ...]
    requirements: _requirements.Requirements = _requirements.NOTHING
    kwargs: dict[str, Any] = field(default_factory=dict)


BENCHMARKS = {
    "VisGen/Collect-v0": Benchmark(_collect.CollectEnv, _collect.SPLITS),
    "VisGen/CollectContinuous-v0": Benchmark(_collect.CollectEnv, _collect.SPLITS, kwargs={"continuous": True}),
    **{
        f"VisGen/Procgen-{game}-v0": Benchmark(_procgen.ProcgenEnv, _procgen.SPLITS, _requirements.PROCGEN, {"game": game})
        for game in _procgen.GAMES
    },
}


def register() -> None:
    for env_id, benchmark in BENCHMARKS.items():
        if env_id not in gym.registry:
            entry_point = f"{benchmark.env_class.__module__}:{benchmark.env_class.__name__}"
            gym.register(env_id, entry_point, kwargs=benchmark.kwargs)


def find(env_id: str) -> Benchmark:
    if env_id not in BENCHMARKS:
        similar = difflib.get_close_matches(env_id, BENCHMARKS, n=8, cutoff=0.0)
        raise ValueError(
            f"{env_id!r} is not an environment of sb3_visgen. The closest are: {', '.join(similar)}. "
            "`sb3-visgen envs` lists them all."
        )
    return BENCHMARKS[env_id]


def splits(env_id: str) -> tuple[str, ...]:
    """The names that ``split=`` takes for an id. The first is ``train``."""
    return find(env_id).splits
