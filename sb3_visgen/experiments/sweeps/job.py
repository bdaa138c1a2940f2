"""One run of a sweep: its folder, and the commands that are left to finish it."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sb3_visgen.adapters.model_files import read_model_data
from sb3_visgen.experiments.evaluating.result_files import RESULTS
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.sweeps.processes import LOG_FILE, Processes, wait_for_orphans
from sb3_visgen.experiments.sweeps.steps import DEFAULT_EPISODES, Steps
from sb3_visgen.experiments.training.checkpoint import CHECKPOINT_FILE
from sb3_visgen.experiments.training.configs import algo_of, find_entry, read_entries
from sb3_visgen.storage.files import write_text
from sb3_visgen.storage.settings import stable_repr

JOB_FILE = "job.json"
FAILURE_FILE = "failure.txt"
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
    episodes: int | None = None

    def __str__(self) -> str:
        return f"{self.config.stem} {self.env} seed {self.seed}"

    @property
    def trained_run(self) -> Path | None:
        """The run folder, once the zoo has written its final model. Attempts that left no checkpoint keep their own."""
        runs = (file.parents[1] for file in sorted(self.folder.glob("*/*/*/args.yml")))
        return next((run for run in runs if (run / f"{run.name.rpartition('_')[0]}.zip").is_file()), None)

    @property
    def finished(self) -> bool:
        """It raises if what is there cannot be used, or was made with other settings."""
        if (run := self.trained_run) is not None:
            self._check_models(Agent.find(run))
        return next(self._commands(), None) is None

    def _check_models(self, agent: Agent) -> None:
        robust = agent.robust_copy().model_path
        has_copy = self.robustify_args is not None and robust.is_file()
        for model in [agent.model_path, robust][: 1 + has_copy]:
            try:
                read_model_data(model)
            except ValueError as error:
                raise ValueError(f"{error}. Move its folder away to make it again.") from error
        if has_copy:
            Steps(self.folder).check_copy(robust, list(self.robustify_args or ()))

    def _commands(self) -> Iterator[tuple[list[str], list[str], Path | None]]:
        """
        The commands that are left, each with the options to record and the file that it writes last.

        Each is decided only when those before it have run.
        """
        if self.trained_run is None:
            names = ["--algo", algo_of(self.config), "-conf", str(self.config), "--env", self.env, "--seed", str(self.seed)]
            options = ["-f", str(self.folder), "--resume", "--eval-freq", "-1", "--num-threads", str(self.threads)]
            yield ["train", *names, *options], list(self.train_args), None
        run = self.trained_run
        assert run is not None, "Training ended well, but left no model."
        yield from self._evaluation(run / f"{RESULTS}.json", self.eval_args)
        if self.monte_carlo:
            options = [*(option for option in self.eval_args if option != "--analyses"), "--mc-samples", str(_MC_SAMPLES)]
            yield from self._evaluation(run / f"{RESULTS}_mc{_MC_SAMPLES}.json", options)
        if self.robustify_args is not None:
            robust = Agent.find(run).robust_copy()
            if not robust.model_path.is_file():
                yield ["robustify", str(run), "--seed", str(self.seed)], list(self.robustify_args), robust.model_path
            yield from self._evaluation(robust.output / f"{RESULTS}.json", self.eval_args)

    def _evaluation(self, output: Path, options: Sequence[str]) -> Iterator[tuple[list[str], list[str], Path]]:
        options = ["--episodes", str(self.episodes or DEFAULT_EPISODES), *options]
        if not Steps(self.folder).is_evaluated(output, options, self.episodes):
            yield ["eval", str(output.parent)], options, output

    def register(self) -> None:
        """Record the settings, or refuse a folder whose model was trained with others."""
        settings = {"method": self.config.stem, "env": self.env, "seed": self.seed, "train_args": list(self.train_args)}
        key, settings["config"] = find_entry(self.config, self.env)
        if key.strip().lower() == "default":  # Only the training process can tell whether the env is an Atari game.
            settings["atari"] = None if self.env.startswith("VisGen/") else read_entries(self.config).get("atari")
        path, text = self.folder / JOB_FILE, json.dumps({"format": 1, **settings}, indent=1, default=stable_repr)
        has_model = self.trained_run is not None or any(self.folder.glob(f"*/*/{CHECKPOINT_FILE}"))
        if has_model and path.is_file():
            then, now = json.loads(path.read_bytes()), json.loads(text)
            if changed := [name for name, value in then.items() if value not in (None, now.get(name))]:
                raise ValueError(
                    f"{self.folder} holds a run with other settings (see {' and '.join(changed)} in its {JOB_FILE}). "
                    "Choose another folder."
                )
        write_text(path, text + "\n")

    def run(self, processes: Processes) -> str | None:
        """Do what is left to do, and return the reason if that fails."""
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                wait_for_orphans(self.folder)
                (self.folder / FAILURE_FILE).unlink(missing_ok=True)
                for command, options, output in self._commands():
                    status = processes.run([*command, *options], self.folder, self.threads)
                    if status == 0 and output is not None:
                        Steps(self.folder).record(output, options)
                    if processes.stopped:
                        return "the sweep was stopped"
                    if status != 0:
                        failure = f"{command[0]} ended with status {status}: {self._log_tail().splitlines()[-1]}"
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
