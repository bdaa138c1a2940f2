"""Find the runs in a folder, and what state each is in."""

import json
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_visgen.common.model_files import read_model_data
from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.experiments.evaluating.evaluation import RESULTS, EvalOptions, evaluate_agent
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.sweeps.job import FAILURE_FILE, JOB_FILE


@dataclass
class Run:
    folder: Path
    agent: Agent
    result: GeneralizationResult
    analysis: dict[str, Any] = field(default_factory=dict)

    @property
    def env(self) -> str:
        return str(self.agent.env_id)

    @property
    def setup(self) -> dict[str, str]:
        """What must be equal for two runs to be seeds of one experiment."""
        settings = self.result.settings
        return {
            "steps": f"{settings.get('timesteps', 0):,} steps",
            "actions": "deterministic" if settings.get("deterministic", True) else "stochastic",
            "env": ", ".join(f"{key}={value}" for key, value in settings.get("env_kwargs", {}).items()) or "default env",
            "data": ", ".join(sorted({split.data_source for split in self.result.values() if split.data_source})),
            "config": repr({key: value for key, value in self.agent.config.items() if key != "n_timesteps"}),
        }

    def episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The step at which each training episode ended, and its return. A line that a kill cut short is left out."""
        logs = [_read_monitor(file) for file in self.folder.glob("*monitor.csv") if _has_rows(file)]
        if not logs:
            return np.zeros(0), np.zeros(0)
        table = pd.concat(logs).sort_values("t")
        return table["l"].cumsum().to_numpy(), table["r"].to_numpy()


def _read_monitor(file: Path) -> pd.DataFrame:
    """Its episodes, with times that compare with those of the other parts of a resumed run."""
    with open(file, encoding="utf-8") as lines:
        start = json.loads(lines.readline()[1:])["t_start"]
        table = pd.read_csv(lines, on_bad_lines="skip").reindex(columns=["r", "l", "t"])
    return table.apply(pd.to_numeric, errors="coerce").dropna() + np.array([0, 0, start])


def _has_rows(file: Path) -> bool:
    with open(file, "rb") as lines:
        return all(lines.readline() for _ in range(3))


def _read_run(folder: Path, evaluate: bool) -> list[Run]:
    """The run's plain result, and any with Monte Carlo inference or shifts."""
    agent = Agent.find(folder)
    if not agent.model_path.is_file():
        raise LookupError("unfinished: it has no final model")
    read_model_data(agent.model_path)
    if evaluate and not (folder / f"{RESULTS}.json").is_file():
        print(f"Evaluating {folder}", flush=True)
        evaluate_agent(agent, EvalOptions(analyses=True))
    results = [GeneralizationResult.load(file) for file in sorted(folder.glob(f"{RESULTS}*.json"))]
    results = [result for result in results if result.settings.get("env") == agent.env_id]
    if not results:
        raise LookupError("not evaluated: run `sb3-visgen eval` on it")
    runs = [Run(folder, agent, result) for result in results]
    if (folder / "analysis.json").is_file():
        runs[0].analysis = json.loads((folder / "analysis.json").read_bytes())
    return runs


def find_runs(root: Path, evaluate: bool) -> tuple[list[Run], list[tuple[str, str]]]:
    """The runs that have results, and the name and state of all others."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder.")
    # A run that was killed early has monitor files only, and a job that failed early has no run folder at all.
    folders = {file.parents[1] for file in root.rglob("*/args.yml")} | {file.parent for file in root.rglob("*monitor.csv")}
    jobs = {file.parent for file in root.rglob(JOB_FILE)}
    runs, problems = [], {}
    for folder in sorted(folders):
        try:
            if not any(folder.glob("*/args.yml")):
                raise LookupError("unfinished: it stopped before training")
            runs += _read_run(folder, evaluate)
        except Exception as error:  # Whatever is wrong with one run must not cost the report of the others.
            problems[folder] = str(error) if type(error) is LookupError else f"broken: {error}".replace(f"{root}{os.sep}", "")
    for job in sorted(jobs):
        if any(job in run.folder.parents for run in runs):  # Its earlier attempts are history.
            problems = {folder: state for folder, state in problems.items() if job not in folder.parents}
        elif (job / FAILURE_FILE).is_file():
            problems = {folder: state for folder, state in problems.items() if job not in folder.parents}
            problems[job] = f"failed: {(job / FAILURE_FILE).read_text(encoding='utf-8').strip()}"
        elif not any(job in folder.parents for folder in problems):
            problems[job] = "unfinished: it has not started"
    if not runs and not problems:
        raise FileNotFoundError(f"{root} holds no run of the zoo or of a sweep.")
    return runs, [(folder.relative_to(root).as_posix(), state) for folder, state in sorted(problems.items())]


def group_runs(runs: list[Run]) -> dict[str, dict[str, list[Run]]]:
    """Runs by env and label. Runs of one method that differ in more than the seed get labels that say how."""
    by_method: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        samples = run.result.settings.get("mc_samples")
        variant = (f" + MC({samples})" if samples else "") + (" (shifts)" if run.result.settings.get("shifts") else "")
        variant += "".join(f" (saw {name})" for name in run.result if name not in (run.result.seen, *run.result.unseen))
        by_method[run.env, run.agent.method + variant].append(run)
    groups: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for (env, method), members in sorted(by_method.items()):
        values = {key: list(dict.fromkeys(run.setup[key] for run in members)) for key in members[0].setup}
        for run in members:
            setup = run.setup | {"config": f"settings {values['config'].index(run.setup['config']) + 1}"}
            differences = [text for key, text in setup.items() if len(values[key]) > 1]
            groups[env][method + (f" ({'; '.join(differences)})" if differences else "")].append(run)
    return groups
