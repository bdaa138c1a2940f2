"""Find the runs in a folder, and what state each is in."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_visgen.adapters.model_files import read_model_data
from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.experiments.evaluating.evaluation import EvalOptions, evaluate_agent
from sb3_visgen.experiments.evaluating.result_files import ANALYSIS, RESULTS
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.runs.replacing import SET_ASIDE
from sb3_visgen.storage.files import sha256_of, walk_files

# The settings of `eval`, beyond those that `EvaluatedRun.setup` spells out, which change what is measured
_EVAL_SETTINGS = ("wrappers", "layout", "shift_options")


def _listed(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(settings.items()))


@dataclass
class EvaluatedRun:
    """
    One result of one agent.

    :param file: The result's file
    :param name: The row of a model file. Nothing says how it was trained, so it is pooled with no other.
    """

    folder: Path
    agent: Agent
    result: GeneralizationResult
    analysis: dict[str, Any] = field(default_factory=dict)
    file: Path = Path()
    name: str = ""

    @property
    def env(self) -> str:
        return str(self.result.settings["env"])

    @property
    def seed(self) -> int | None:
        return self.agent.args.get("seed", self.result.settings.get("training_seed"))

    @property
    def timesteps(self) -> int:
        return self.result.settings.get("timesteps", 0)

    @cached_property
    def setup(self) -> dict[str, str]:
        """What must be equal for two runs to be seeds of one experiment."""
        settings, agent = self.result.settings, self.agent
        parent = agent.args.get("trained_agent")
        config = {key: value for key, value in sorted(agent.config.items()) if key != "n_timesteps"}
        setup = {
            "steps": f"{self.timesteps:,} steps",
            "actions": "deterministic" if settings.get("deterministic", True) else "stochastic",
            "env": _listed(settings.get("env_kwargs", {})) or "default env",
            "data": ", ".join(sorted({split.data_source for split in self.result.values() if split.data_source})),
            "config": repr((agent.args.get("algo"), config)),
            "start": f"fine-tuned from {_origin(Path(parent))}" if parent else "",
        }
        if agent.args and _listed(agent.env_kwargs) != _listed(settings.get("env_kwargs", {})):
            setup["training env"] = f"trained with {_listed(agent.env_kwargs) or 'default env'}"
        options = {key: settings[key] for key in _EVAL_SETTINGS if settings.get(key)}
        options |= {key: value for key, value in agent.robustify_settings.items() if key not in ("format", "seed")}
        return setup | {f"option {key}": f"{key}={value}" for key, value in options.items() if value is not None}

    def episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The step at which each training episode ended, and its return. A line that a kill cut short is left out."""
        logs = [_read_monitor(file) for file in self.folder.glob("*monitor.csv") if _has_rows(file)]
        if not logs:
            return np.zeros(0), np.zeros(0)
        table = pd.concat(logs).sort_values("t")
        return table["l"].cumsum().to_numpy(), table["r"].to_numpy()


def _origin(model: Path) -> str:
    """The experiment that a model came from, so that the children of its seeds pool. Failing that, its file."""
    with suppress(OSError, ValueError):
        if (parent := Agent.find(model)).args:
            return f"{parent.method} on {parent.env_id} at {read_model_data(model).get('num_timesteps', 0):,} steps"
    return model.as_posix()


def _read_monitor(file: Path) -> pd.DataFrame:
    """Its episodes, with times that compare with those of the other parts of a resumed run."""
    with open(file, encoding="utf-8") as lines:
        start = json.loads(lines.readline()[1:])["t_start"]
        table = pd.read_csv(lines, on_bad_lines="skip").reindex(columns=["r", "l", "t"])
    return table.apply(pd.to_numeric, errors="coerce").dropna() + np.array([0, 0, start])


def _has_rows(file: Path) -> bool:
    with open(file, "rb") as lines:
        return all(lines.readline() for _ in range(3))


def _read_result(file: Path, agent: Agent | None, name: str) -> EvaluatedRun:
    result = GeneralizationResult.load(file)
    if "env" not in result.settings:
        raise LookupError("not from `sb3-visgen eval`: it names no env")
    agent = agent or Agent(file.resolve().parents[1] / f"{Path(name).name}.zip", file.parent)
    recorded, model = result.settings.get("model_sha256"), agent.model_path
    if recorded and model.is_file() and sha256_of(model) != recorded:
        raise LookupError(f"stale: it is of another model than {model.name}. Run `sb3-visgen eval` again.")
    run = EvaluatedRun(file.parent, agent, result, file=file, name=name)
    if file.stem == RESULTS and (numbers_file := file.with_name(f"{ANALYSIS}.json")).is_file():
        numbers = json.loads(numbers_file.read_bytes())
        if numbers.get("settings", result.settings) == result.settings:  # Else they are of another model or evaluation.
            run.analysis = numbers
    _ = run.setup  # Now, so that a file which it cannot read costs this run alone
    return run


def _open_run(manifest: Manifest, evaluate: bool) -> Agent:
    if not manifest.has_settings:
        raise LookupError("unfinished: it stopped before training")
    agent = Agent.find(manifest.folder)
    if not manifest.is_finished:
        raise LookupError("unfinished: it has no final model")
    read_model_data(agent.model_path)
    if evaluate and not (manifest.folder / f"{RESULTS}.json").is_file():
        print(f"Evaluating {manifest.folder}", flush=True)
        evaluate_agent(agent, EvalOptions(analyses=True))
    return agent


class _Search:
    """Gathers the results under ``root``, and the state of each folder or file that gives none."""

    def __init__(self, root: Path, evaluate: bool) -> None:
        self._root, self._evaluate = root, evaluate
        self.runs: list[EvaluatedRun] = []
        self.problems: dict[Path, str] = {}

    @contextmanager
    def noting_failure(self, place: Path) -> Iterator[None]:
        """Whatever is wrong with one run must not cost the report of the others."""
        try:
            yield
        except Exception as error:
            state = str(error) if type(error) is LookupError else f"broken: {error}"
            self.problems[place] = state.replace(f"{self._root}{os.sep}", "")

    def add_run(self, manifest: Manifest) -> None:
        agent = _open_run(manifest, self._evaluate)
        found = [run for run in self._results_in(manifest.folder, agent) if run.env == agent.env_id]
        self.runs += found
        if not found:
            self.problems.setdefault(manifest.folder, "not evaluated: run `sb3-visgen eval` on it")

    def add_results_of_a_model_file(self, folder: Path) -> None:
        name = self._root.resolve().name if folder == self._root else folder.relative_to(self._root).as_posix()
        self.runs += self._results_in(folder, None, name.removesuffix("_eval") or name)

    def add_job(self, job: Manifest) -> None:
        """Call this once its runs have been added."""
        inside = [place for place in self.problems if job.folder in place.parents]
        if any(job.folder in run.folder.parents for run in self.runs):
            for place in inside:
                if self.problems[place].startswith("unfinished"):  # Its earlier attempts are history.
                    del self.problems[place]
        elif job.failure is not None:
            for place in inside:
                del self.problems[place]
            self.problems[job.folder] = f"failed: {job.failure}"
        elif not inside:
            self.problems[job.folder] = "unfinished: it has not started"

    def _results_in(self, folder: Path, agent: Agent | None, name: str = "") -> list[EvaluatedRun]:
        found = []
        for file in sorted(folder.glob(f"{RESULTS}*.json")):
            with self.noting_failure(folder if file.stem == RESULTS else file):
                found.append(_read_result(file, agent, name))
            if SET_ASIDE in file.stem:  # That it is stale or broken is why it was set aside.
                self.problems.pop(file, None)
        return found


def find_runs(root: Path, evaluate: bool) -> tuple[list[EvaluatedRun], list[tuple[str, str]]]:
    """The results of runs and model files, and the name and state of whatever has none."""
    folders = {root / parent for file in walk_files(root) for parent in file.relative_to(root).parents}
    search, jobs = _Search(root, evaluate), []
    for folder in sorted(folders):
        with search.noting_failure(folder):
            manifest = Manifest.read(folder)
            if manifest.job is not None:
                jobs.append(manifest)
            if manifest.env_name is not None:
                search.add_run(manifest)
            else:
                search.add_results_of_a_model_file(folder)
    for job in jobs:
        search.add_job(job)
    if not search.runs and not search.problems:
        raise FileNotFoundError(f"{root} holds no run of the zoo or of a sweep, and no result of `sb3-visgen eval`.")
    return search.runs, [(place.relative_to(root).as_posix(), state) for place, state in sorted(search.problems.items())]
