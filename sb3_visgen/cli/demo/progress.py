"""The demo's progress display: a line for each step and, in a terminal, a bar for each run that is under way."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sb3_visgen.experiments.sweeps.job import Job
from sb3_visgen.experiments.training.configs import read_entry


def _bar(status: str, n_timesteps: float | None) -> ProgressBar:
    """From a job's own description of its progress. The bar pulses if that does not say how much is left."""
    if percent := re.search(r"(\d+)%", status):
        return ProgressBar(100, int(percent[1]), width=20)
    if steps := re.match(r"(\d+) steps", status):
        return ProgressBar(n_timesteps, int(steps[1]), width=20)
    return ProgressBar(None, width=20)


class Display:
    """:param n_timesteps: The steps of each run, if they are not those of its config"""

    def __init__(self, n_timesteps: int | None) -> None:
        self._n_timesteps, self._start = n_timesteps, time.monotonic()
        self._budgets: dict[Job, float | None] = {}

    def _clock(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        return f"[{minutes}:{seconds:02}]"

    def say(self, text: str) -> None:
        print(self._clock(), text, flush=True)

    def remove(self, job: Job) -> None:
        del self._budgets[job]

    def _bars(self) -> Table:
        table = Table.grid(padding=(0, 1))
        for job, budget in self._budgets.copy().items():
            if (status := job.progress()) != "waiting":
                name = f"{self._clock()} {job.config.stem}, seed {job.seed}"
                table.add_row(Text(name), _bar(status, budget), Text(status))
        return table

    @contextmanager
    def showing(self, doing: str, jobs: list[Job]) -> Iterator[None]:
        self.say(doing)
        for job in jobs:
            steps = self._n_timesteps or (read_entry(job.config, job.env) or {}).get("n_timesteps")
            self._budgets[job] = float(steps) if steps else None
        with Live(get_renderable=self._bars, refresh_per_second=2, transient=True):
            yield
