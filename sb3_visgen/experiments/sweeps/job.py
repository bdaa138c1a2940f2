"""One run of a sweep: its folder, and the commands that are left to finish it."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sb3_visgen.common.files import write_text
from sb3_visgen.experiments.evaluating.evaluation import RESULTS
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.sweeps.processes import Processes
from sb3_visgen.experiments.training.checkpoint import CHECKPOINT_FILE
from sb3_visgen.experiments.training.configs import algo_of, read_entry

JOB_FILE = "job.json"
FAILURE_FILE = "failure.txt"
LOG_FILE = "log.txt"
_MC_SAMPLES = 10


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

    def __str__(self) -> str:
        return f"{self.config.stem} {self.env} seed {self.seed}"

    @property
    def trained_run(self) -> Path | None:
        """The run folder, once the zoo has written its final model. Attempts that left no checkpoint keep their own."""
        runs = (file.parents[1] for file in sorted(self.folder.glob("*/*/*/args.yml")))
        return next((run for run in runs if (run / f"{run.name.rpartition('_')[0]}.zip").is_file()), None)

    @property
    def finished(self) -> bool:
        return next(self._commands(), None) is None

    def _commands(self) -> Iterator[list[str]]:
        """The commands that are left. Each is decided only when those before it have run."""
        if self.trained_run is None:
            names = ["--algo", algo_of(self.config), "-conf", str(self.config), "--env", self.env, "--seed", str(self.seed)]
            options = ["-f", str(self.folder), "--resume", "--eval-freq", "-1", "--num-threads", str(self.threads)]
            yield ["train", *names, *options, *self.train_args]
        run = self.trained_run
        assert run is not None, "Training ended well, but left no model."
        if not (run / f"{RESULTS}.json").is_file():
            yield ["eval", str(run), *self.eval_args]
        if self.monte_carlo and not (run / f"{RESULTS}_mc{_MC_SAMPLES}.json").is_file():
            arguments = [argument for argument in self.eval_args if argument != "--analyses"]
            yield ["eval", str(run), *arguments, "--mc-samples", str(_MC_SAMPLES)]
        if self.robustify_args is not None:
            robust = Agent.find(run).robust_copy()
            if not robust.model_path.is_file():
                yield ["robustify", str(run), "--seed", str(self.seed), *self.robustify_args]
            if not (robust.output / f"{RESULTS}.json").is_file():
                yield ["eval", str(robust.output), *self.eval_args]

    def register(self) -> None:
        """Record the settings, or refuse a folder whose model was trained with others."""
        settings = {"method": self.config.stem, "env": self.env, "seed": self.seed, "train_args": list(self.train_args)}
        settings["config"] = read_entry(self.config, self.env)
        path, text = self.folder / JOB_FILE, json.dumps({"format": 1, **settings}, indent=1, default=str)
        has_model = self.trained_run is not None or any(self.folder.glob(f"*/*/{CHECKPOINT_FILE}"))
        if has_model and path.is_file() and json.loads(path.read_bytes()) != json.loads(text):
            raise ValueError(f"{self.folder} holds a run with other settings (see its {JOB_FILE}). Choose another folder.")
        write_text(path, text + "\n")

    def run(self, processes: Processes) -> str | None:
        """Do what is left to do, and return the reason if that fails."""
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                (self.folder / FAILURE_FILE).unlink(missing_ok=True)
                for arguments in self._commands():
                    status = processes.run(arguments, self.folder / LOG_FILE, self.threads)
                    if processes.stopped:
                        return "the sweep was stopped"
                    if status != 0:
                        failure = f"{arguments[0]} ended with status {status}: {self._log_tail().splitlines()[-1]}"
                        write_text(self.folder / FAILURE_FILE, failure + "\n")
                        return failure
                return None
        except Timeout:
            return "another sweep is running it"

    def _log_tail(self) -> str:
        with open(self.folder / LOG_FILE, "rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - 4000, 0))
            return log.read().decode(errors="replace").strip() or "no output"

    def progress(self) -> str:
        """The latest step count and return in the log, while it runs."""
        if not (self.folder / LOG_FILE).is_file():
            return "waiting"
        log = self._log_tail()
        values = dict(re.findall(r"(total_timesteps|ep_rew_mean) *\| *(\S+)", log))
        if distilled := re.match(r"robustify: *(\d+%)", log.splitlines()[-1]):
            return f"robustifying, {distilled[1]}"
        if self.trained_run is not None:
            return "evaluating"
        return f"{values['total_timesteps']} steps, return {values['ep_rew_mean']}" if len(values) == 2 else "starting"
