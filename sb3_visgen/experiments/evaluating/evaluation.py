"""Evaluate an agent on disk, and write its results, video and analyses."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_visgen.common.checks import check_choice
from sb3_visgen.common.files import atomic_write, write_text
from sb3_visgen.common.images import find_image_keys
from sb3_visgen.envs import VisualShift
from sb3_visgen.envs.effects import SHIFTS
from sb3_visgen.envs.procgen.themed import reuse_servers
from sb3_visgen.envs.registry import BENCHMARKS, find
from sb3_visgen.envs.shift import STRENGTHS, shift_grid
from sb3_visgen.evaluation import GeneralizationResult, evaluate_generalization
from sb3_visgen.evaluation.evaluate import default_n_envs
from sb3_visgen.experiments.evaluating.analyses import analyse
from sb3_visgen.experiments.evaluating.video import record
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.methods import MonteCarloPredictor

RESULTS = "generalization"


@dataclass
class EvalOptions:
    """See ``sb3-visgen eval --help``."""

    env: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    splits: Sequence[str] = ()
    shifts: Sequence[str] = ()
    strengths: Sequence[float] = STRENGTHS
    episodes: int = 30
    seed: int = 1_000_000
    stochastic: bool = False
    mc_samples: int = 0
    video: bool = True
    analyses: bool = False
    device: str = "auto"


def env_of(agent: Agent, env_id: str | None, env_kwargs: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The env that was asked for, or else the run's, with the run's arguments if it is the same."""
    env_id = env_id or agent.env_id
    if env_id is None:
        raise ValueError(f"{agent.model_path} is not in a run folder, so name its environment with --env.")
    if env_id.startswith("VisGen/"):
        find(env_id)
    return env_id, {**(agent.env_kwargs if env_id == agent.env_id else {}), **env_kwargs}


def _sources(agent: Agent, model: Any, options: EvalOptions, n_envs: int) -> dict[str, Callable[[], Any]]:
    """A benchmark's splits, or else the env itself and its shifted versions."""
    env_id, kwargs = env_of(agent, options.env, options.env_kwargs)

    def source(wrapper: Callable[[gym.Env], gym.Env] | None = None, **overrides: Any) -> Callable[[], Any]:
        return partial(agent.make_env, model, env_id, kwargs | overrides, n_envs, wrapper)

    sources, shifts = {"train": source()}, options.shifts or (() if env_id in BENCHMARKS else SHIFTS)
    if options.splits or not shifts:
        for split in options.splits:
            check_choice("split", split, find(env_id).splits)
        # An agent that was trained on another split has that one as its seen split.
        seen = kwargs.get("split", "train")
        sources |= {
            split: source(split=split) for split in options.splits or find(env_id).splits if split not in ("train", seen)
        }
    grid = shift_grid(shifts, options.strengths)
    return sources | {name: source(partial(VisualShift, shift=shift, strength=level)) for name, (shift, level) in grid.items()}


@reuse_servers()
def evaluate_agent(agent: Agent, options: EvalOptions) -> tuple[GeneralizationResult, list[Path]]:
    """Return the result and the files written. The JSON comes last, so that its presence means that all are there."""
    env_id, env_kwargs = env_of(agent, options.env, options.env_kwargs)
    model = agent.load(options.device)
    predictor = MonteCarloPredictor(model, options.mc_samples) if options.mc_samples else model
    n_envs = default_n_envs(env_id, options.episodes)
    sources, single = _sources(agent, model, options, n_envs), _sources(agent, model, options, 1)
    common: dict[str, Any] = {"deterministic": not options.stochastic, "seed": options.seed, "vec_normalize": agent.statistics}
    result = evaluate_generalization(predictor, sources, options.episodes, **common)
    result.settings |= {
        "env": env_id,
        "env_kwargs": env_kwargs,
        "mc_samples": options.mc_samples,
        "shifts": bool(options.shifts),
    }
    result.settings |= {"timesteps": model.num_timesteps}

    # Results of other kinds stand beside the plain ones, not in their place.
    variant = ([f"mc{options.mc_samples}"] if options.mc_samples else []) + (["shifts"] if options.shifts else [])
    variant += [env_id.replace("/", "-")] if agent.env_id not in (None, env_id) else []
    stem = "_".join([RESULTS, *variant])
    files = []
    if find_image_keys(model.observation_space):
        if options.video:
            files += record(predictor, single, agent.output / f"{stem}.mp4", **common)
        if options.analyses:
            numbers, figure = analyse(model, sources, single, options.episodes, **common)
            with atomic_write(agent.output / "analysis.png") as draft:
                figure.savefig(draft, dpi=90)
            write_text(agent.output / "analysis.json", json.dumps(numbers, indent=1) + "\n")
            files += [agent.output / "analysis.png", agent.output / "analysis.json"]
    for suffix in ("csv", "json"):
        files.append(agent.output / f"{stem}.{suffix}")
        result.save(files[-1])
    return result, files
