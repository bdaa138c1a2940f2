"""Make a robust copy of an agent on disk, and put it beside the original."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.distillation import preview_augmentation, robustify
from sb3_visgen.distillation.outcome import check_place
from sb3_visgen.evaluation.sources import default_n_envs
from sb3_visgen.experiments.evaluating.result_files import retire_results
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.runs.progress import RobustifyProgress
from sb3_visgen.storage.files import atomic_write, sole_writer

# An env's id and its arguments
EnvChoice = tuple[str, dict[str, Any]]


def _env_maker(agent: Agent, model: BaseAlgorithm, env: EnvChoice) -> Callable[[], VecEnv]:
    env_id, env_kwargs = env

    def make_env(**kwargs: Any) -> VecEnv:
        return agent.make_env(model, env_id, kwargs, default_n_envs(env_id, 10))

    return partial(make_env, **env_kwargs)  # A checkpoint records the keywords of a partial.


def save_preview(agent: Agent, env: EnvChoice, device: str, path: Path, **options: Any) -> None:
    """:param options: For ``preview_augmentation``"""
    model = agent.load(device)
    make_env = _env_maker(agent, model, env)
    picture = preview_augmentation(make_env, model=model, vec_normalize=agent.load_statistics(), **options, **agent.layout)
    with atomic_write(path) as draft:
        picture.save(draft)


def robustify_agent(
    agent: Agent, env: EnvChoice, device: str, settings: dict[str, Any], output: Path | None, overwrite: bool, **options: Any
) -> Path:
    """
    Return the copy's model file.

    :param settings: The arguments of ``robustify`` that shape the copy. They are stored with it as JSON.
    :param output: A model file, in place of the usual place beside the original
    :param options: Its other arguments
    """
    model = agent.load(device)
    settings = settings | agent.layout
    target = agent.robust_copy(output)
    path, is_run = target.model_path, bool(target.args)
    if path.resolve() == agent.model_path.resolve():
        raise ValueError(f"{path} is the original. Choose another --output.")
    if is_run:
        options["callback"] = RobustifyProgress(target.output, settings.get("time_budget") is not None)
    with sole_writer(path):
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite, or another --output.")
        check_place(path, agent.model_path.stat().st_size)
        # The model takes its place last, as its presence marks the run as finished.
        finished = path.with_stem(f".{path.stem}")
        make_env = _env_maker(agent, model, env)
        robustify(model, make_env, vec_normalize=agent.load_statistics(), save_path=finished, **settings, **options)
        if agent.wrappers:
            settings["wrappers"] = agent.wrappers
        try:
            if is_run:
                with Manifest.editing(target.output) as manifest:
                    manifest.env_name = path.stem
            target.adopt_robust(finished, agent, settings)
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error}. The finished copy is in {finished}.") from error
        retire_results(target.output)
    return path
