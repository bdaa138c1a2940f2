"""Evaluate an agent on disk, and write its results, video and analyses."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from sb3_visgen.adapters.specs import inherited_layout
from sb3_visgen.checks import check_choice
from sb3_visgen.envs import VisualShift
from sb3_visgen.envs.effects import SHIFTS
from sb3_visgen.envs.procgen.themed import reuse_servers
from sb3_visgen.envs.registry import find
from sb3_visgen.envs.shift import STRENGTHS, shift_grid
from sb3_visgen.evaluation import GeneralizationResult, evaluate_generalization
from sb3_visgen.evaluation.clips import sheet
from sb3_visgen.evaluation.evaluate import VIDEO_LENGTH
from sb3_visgen.evaluation.sources import default_n_envs, is_benchmark
from sb3_visgen.experiments.evaluating.analyses import analyse
from sb3_visgen.experiments.evaluating.result_files import ResultFiles, choose_files, make_room_for
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.manifest import record_files
from sb3_visgen.methods import MonteCarloPredictor
from sb3_visgen.observations.spec import find_image_keys
from sb3_visgen.storage.files import atomic_write, check_writable, sha256_of, write_text

# The room that must be free before an evaluation begins
_FILE_BYTES, _VIDEO_BYTES = 2**20, 20 * 2**20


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
    backgrounds: str | None = None
    mask: str | None = None
    background_ids: Sequence[int] | None = None


class _Plan:
    """What to play: a benchmark's splits, or else the env itself and its shifted versions."""

    def __init__(self, agent: Agent, options: EvalOptions) -> None:
        self._agent = agent
        self.env_id, self.env_kwargs = agent.choose_env(options.env, options.env_kwargs)
        self.shifts = shift_grid(options.shifts or (() if is_benchmark(self.env_id) else SHIFTS), options.strengths)
        given = {"backgrounds": options.backgrounds, "mask": options.mask, "background_ids": options.background_ids}
        self.shift_options = {name: value for name, value in given.items() if value is not None}
        if not self.shifts and "backgrounds" in self.shift_options:
            self.env_kwargs["backgrounds"] = self.shift_options.pop("backgrounds")
        self._splits = []
        if options.splits or not self.shifts:
            all_splits = find(self.env_id).splits
            for split in options.splits:
                check_choice("split", split, all_splits)
            # An agent that was trained on another split has that one as its seen split.
            seen = ("train", self.env_kwargs.get("split", "train"))
            self._splits = [split for split in options.splits or all_splits if split not in seen]

    def sources(self, model: Any, n_envs: int) -> dict[str, Callable[[], Any]]:
        def source(shift: Callable[[Any], Any] | None = None, **overrides: Any) -> Callable[[], Any]:
            return partial(self._agent.make_env, model, self.env_id, self.env_kwargs | overrides, n_envs, shift)

        options: dict[str, Any] = self.shift_options | inherited_layout(model, self._agent.layout)
        sources = {"train": source()} | {split: source(split=split) for split in self._splits}
        for name, (shift, strength) in self.shifts.items():
            sources[name] = source(partial(VisualShift, shift=shift, strength=strength, **options))
        return sources

    def check_shifts(self, model: Any) -> None:
        """Make one env of each kind of shift, so that one which does not fit is refused before any episode is played."""
        sources = self.sources(model, 1)
        one_name_of_each = {shift: name for name, (shift, _) in self.shifts.items()}
        for name in one_name_of_each.values():
            sources[name]().close()


def _settings(agent: Agent, model: Any, plan: _Plan, options: EvalOptions) -> dict[str, Any]:
    """What a report needs to know of the evaluation and of the agent, also if that is a bare model file."""
    return {
        "env": plan.env_id,
        "env_kwargs": plan.env_kwargs,
        "mc_samples": options.mc_samples,
        "shifts": bool(options.shifts),
        "shift_options": plan.shift_options,
        "timesteps": model.num_timesteps,
        "method": agent.method,
        "algorithm": type(model).__name__,
        "training_seed": model.seed,
        "model_sha256": sha256_of(agent.model_path),
        "wrappers": agent.wrappers,
        "layout": agent.layout,
    }


def _files_to_write(names: ResultFiles, options: EvalOptions, has_images: bool) -> list[Path]:
    """It raises unless there is room for each."""
    files = [names.table]
    if options.video and has_images:
        files += [names.video, names.frames]
    if options.analyses and has_images:
        files += [names.analysis_figure, names.analysis_numbers]
    files.append(names.episodes)
    for file in files:
        check_writable(file, _VIDEO_BYTES if file == names.video else _FILE_BYTES)
    return files


def _save_pictures(result: GeneralizationResult, names: ResultFiles) -> bool:
    """Return whether the result has any."""
    try:
        clips = result._filmed()
    except ValueError as error:
        warnings.warn(str(error), stacklevel=1)
        return False
    result.save(names.video)
    with atomic_write(names.frames) as draft:
        sheet(clips).save(draft)
    return True


@reuse_servers()
def evaluate_agent(agent: Agent, options: EvalOptions) -> tuple[GeneralizationResult, list[Path]]:
    """Return the result and the files written. The JSON comes last, so that its presence means that all are there."""
    plan = _Plan(agent, options)
    names = choose_files(agent.output, options.mc_samples, bool(options.shifts), plan.env_id, agent.env_id)
    model = agent.load(options.device)
    image_keys = find_image_keys(model.observation_space, inherited_layout(model, agent.layout).get("image_keys"))
    files = _files_to_write(names, options, has_images=bool(image_keys))
    predictor = MonteCarloPredictor(model, options.mc_samples) if options.mc_samples else model
    plan.check_shifts(model)

    sources = plan.sources(model, default_n_envs(plan.env_id, options.episodes))
    common: dict[str, Any] = dict(
        deterministic=not options.stochastic, seed=options.seed, vec_normalize=agent.load_statistics()
    )
    video_length = VIDEO_LENGTH if names.video in files else 0
    result = evaluate_generalization(predictor, sources, options.episodes, video_length=video_length, **common, **agent.layout)
    result.settings |= _settings(agent, model, plan, options)

    make_room_for(result, names, files)
    result.save(names.table)  # First, so that the returns outlive a failure of the pictures.
    if names.video in files and not _save_pictures(result, names):
        files = [file for file in files if file not in (names.video, names.frames)]
    if names.analysis_numbers in files:
        numbers, figure = analyse(model, sources, plan.sources(model, 1), options.episodes, agent.layout, **common)
        with atomic_write(names.analysis_figure) as draft:
            figure.savefig(draft, dpi=90)
        numbers["settings"] = result.settings  # All results in a folder share this file's name.
        write_text(names.analysis_numbers, json.dumps(numbers, indent=1, default=str) + "\n")
    result.save(names.episodes)
    record_files(agent.output, files)
    return result, files
