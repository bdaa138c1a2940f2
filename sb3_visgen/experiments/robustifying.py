"""Make a robust copy of an agent on disk, and put it beside the original."""

from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.distillation import preview_augmentation, preview_repair, robustify
from sb3_visgen.distillation.outcome import check_place
from sb3_visgen.evaluation.sources import default_n_envs
from sb3_visgen.experiments.evaluating.result_files import retire_results
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.runs.other_agents import OtherAgent
from sb3_visgen.experiments.runs.progress import RobustifyProgress
from sb3_visgen.observations.entries import map_entries
from sb3_visgen.storage.files import atomic_write, sole_writer

# An env's id and its arguments, or the paths of recordings
Frames = tuple[str, dict[str, Any]] | list[Path]


def _second_argument(agent: Agent, model: Any, frames: Frames) -> Any:
    """What ``robustify`` takes for the frames."""
    if isinstance(frames, list):
        return frames
    env_id, env_kwargs = frames

    def make_env(**kwargs: Any) -> VecEnv:
        return agent.make_env(model, env_id, kwargs, default_n_envs(env_id, 10))

    return partial(make_env, **env_kwargs)  # A checkpoint records the keywords of a partial.


def save_preview(agent: Agent, frames: Frames, device: str, path: Path, repair: bool = False, **options: Any) -> None:
    """
    :param repair: Draw ``preview_repair`` in place of ``preview_augmentation``
    :param options: For either
    """
    model = agent.load(device)
    options |= {"model": model, "env": _second_argument(agent, model, frames), "vec_normalize": agent.load_statistics()}
    picture = preview_repair(**options) if repair else preview_augmentation(**options, **agent.layout)
    with atomic_write(path) as draft:
        picture.save(draft)


def robustify_agent(
    agent: Agent, frames: Frames, device: str, settings: dict[str, Any], output: Path | None, overwrite: bool, **options: Any
) -> Path:
    """
    Return the copy's model file.

    :param settings: The arguments of ``robustify`` that shape the copy. They are stored with it as JSON.
    :param output: A model file, in place of the usual place beside the original
    :param options: Its other arguments
    """
    model = agent.load(device)
    settings = settings | agent.layout
    # An algorithm that the user's code holds is saved as any other.
    place = (
        Agent(agent.base_path.with_suffix(".zip"), agent.output)
        if isinstance(agent, OtherAgent) and isinstance(model, BaseAlgorithm)
        else agent
    )
    target = place.robust_copy(output)
    path, is_run = target.model_path, bool(target.args)
    if path.resolve() == agent.model_path.resolve():
        raise ValueError(f"{path} is the original. Choose another --output.")
    if is_run:
        options["callback"] = RobustifyProgress(target.output, settings.get("time_budget") is not None)
    with sole_writer(path):
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite, or another --output.")
        check_place(path, agent.model_path.stat().st_size if agent.model_path.is_file() else 0)
        # The model takes its place last, as its presence marks the run as finished.
        finished = path.with_stem(f".{path.stem}")
        source = _second_argument(agent, model, frames)
        robustify(model, source, vec_normalize=agent.load_statistics(), save_path=finished, **settings, **options)
        if agent.wrappers:
            settings["wrappers"] = agent.wrappers
        if isinstance(frames, list):
            settings["frames"] = list(map(str, frames))
        if footage := options.get("footage"):
            settings["footage"] = map_entries(lambda paths: list(map(str, paths)), footage)
        try:
            if is_run:
                with Manifest.editing(target.output) as manifest:
                    manifest.env_name = path.stem
            target.adopt_robust(finished, agent, settings)
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error}. The finished copy is in {finished}.") from error
        retire_results(target.output)
    return path
