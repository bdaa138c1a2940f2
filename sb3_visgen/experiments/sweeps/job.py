"""One run of a sweep: its folder, and the commands that are left to finish it."""

import json
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_visgen.adapters.model_files import check_whole
from sb3_visgen.experiments.evaluating.result_files import RESULTS
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.manifest import Manifest, manifests_in
from sb3_visgen.experiments.sweeps.steps import Step, check_copy, evaluation_left, step_name, without_analyses
from sb3_visgen.experiments.training.configs import algo_of, find_entry, read_entries
from sb3_visgen.migrations.training_runs import upgrade_settings
from sb3_visgen.storage.settings import check_same_settings, stable_repr

_MC_SAMPLES = 10


def _failure_of(run_command: Callable[[list[str]], None], arguments: list[str]) -> str | None:
    """Run a command, and return the cause if it fails. The exit that a signal causes goes through."""
    try:
        run_command(arguments)
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
            return stop.code
        if stop.code:
            raise
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


@dataclass(frozen=True)
class Job:
    """One run, in a folder of its own that serves as the zoo's log folder."""

    folder: Path
    config: Path
    env: str
    seed: int
    robustify_args: tuple[str, ...] | None = None
    monte_carlo: bool = False
    train_args: tuple[str, ...] = ()
    eval_args: tuple[str, ...] = ()
    threads: int = 1
    episodes: int | None = None

    def __str__(self) -> str:
        return f"{self.config.stem} {self.env} seed {self.seed}"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def _runs(self) -> list[Manifest]:
        """The zoo puts them in a folder for the algorithm. An attempt that left no checkpoint keeps its own."""
        return [run for algorithm in manifests_in(self.folder) for run in manifests_in(algorithm.folder)]

    @property
    def trained_run(self) -> Path | None:
        """The run folder, once training has finished."""
        return next((run.folder for run in self._runs() if run.is_finished and not run.is_robust_copy), None)

    @property
    def finished(self) -> bool:
        """It raises if what is there cannot be used, or was made with other settings."""
        if (run := self.trained_run) is not None:
            agent, advice = Agent.find(run), "Move its folder away to make it again."
            check_whole(agent.model_path, advice)
            robust = agent.robust_copy().model_path
            if self.robustify_args is not None and robust.is_file():
                check_whole(robust, advice)
                check_copy(Manifest.read(self.folder), robust, list(self.robustify_args))
        return next(self._steps_left(), None) is None

    def _steps_left(self) -> Iterator[Step]:
        """Each is decided only when those before it have run."""
        if self.trained_run is None:
            names = ["--algo", algo_of(self.config), "-conf", str(self.config), "--env", self.env, "--seed", str(self.seed)]
            options = ["-f", str(self.folder), "--resume", "--eval-freq", "-1", "--num-threads", str(self.threads)]
            yield Step(["train", *names, *options], list(self.train_args))
        run = self.trained_run
        assert run is not None, "Training ended well, but left no model."
        yield from self._evaluation(run / f"{RESULTS}.json", list(self.eval_args))
        if self.monte_carlo:
            options = [*without_analyses(self.eval_args), "--mc-samples", str(_MC_SAMPLES)]
            yield from self._evaluation(run / f"{RESULTS}_mc{_MC_SAMPLES}.json", options)
        if self.robustify_args is not None:
            robust = Agent.find(run).robust_copy()
            if not robust.model_path.is_file():
                yield Step(["robustify", str(run), "--seed", str(self.seed)], list(self.robustify_args), robust.model_path)
            yield from self._evaluation(robust.output / f"{RESULTS}.json", list(self.eval_args))

    def _evaluation(self, output: Path, options: list[str]) -> Iterator[Step]:
        if step := evaluation_left(Manifest.read(self.folder), output, options, self.episodes):
            yield step

    def _training_settings(self) -> dict[str, Any]:
        """As JSON stores them."""
        settings = {"method": self.config.stem, "env": self.env, "seed": self.seed, "train_args": self.train_args}
        key, settings["config"] = find_entry(self.config, self.env)
        # Only the training process can tell whether the env is an Atari game.
        if key.strip().lower() == "default" and not self.env.startswith("VisGen/"):
            settings["atari"] = read_entries(self.config).get("atari")
        return json.loads(json.dumps(settings, default=stable_repr))

    def register(self) -> None:
        """Record the settings, or refuse a folder whose model was trained with others."""
        settings = self._training_settings()
        has_model = any(run.is_finished or run.checkpoint.is_file() for run in self._runs())
        with Manifest.editing(self.folder) as manifest:
            if has_model and manifest.job is not None:
                recorded = {name: value for name, value in manifest.job.items() if value is not None}
                stored = settings | upgrade_settings(recorded, settings)
                check_same_settings(self.folder, stored, settings, "Choose another folder.")
            manifest.job = settings

    def run(self, run_command: Callable[[list[str]], None]) -> bool:
        """Do what is left to do, and return whether that went well. If not, the manifest has the cause."""
        for step in self._steps_left():
            with Manifest.editing(self.folder) as manifest:
                manifest.doing, manifest.failure = step.command[0], None
            if cause := _failure_of(run_command, [*step.command, *step.options]):
                self.record_failure(cause)
                return False
            with Manifest.editing(self.folder) as manifest:
                manifest.doing = None
                if step.output is not None:
                    manifest.steps[step_name(step.output)] = step.options
        return True

    def record_failure(self, cause: str) -> str:
        """Return the line that says which command failed, and why."""
        command = Manifest.read(self.folder).doing or "its process"
        failure = " ".join(f"{command} ended early: {cause}".split())
        with suppress(OSError), Manifest.editing(self.folder) as manifest:  # The cause may be a full disk.
            manifest.doing, manifest.failure = None, failure
        return failure

    def progress(self) -> str:
        """How far its current command has come."""
        command = Manifest.read(self.folder).doing
        if command is None:
            return "waiting"
        if command == "eval":
            return "evaluating"
        notes = [run.doing for run in self._runs() if run.doing]
        return notes[-1] if notes else "starting"
