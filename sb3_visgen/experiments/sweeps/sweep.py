"""Train and evaluate methods x envs x seeds, each in a process of its own."""

import itertools
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from sb3_visgen.experiments.sweeps.job import Job
from sb3_visgen.experiments.sweeps.workers import Worker
from sb3_visgen.experiments.training.configs import algo_of, find_config
from sb3_visgen.storage.signals import exit_on_sigterm

_POLL_SECONDS, _TICK_SECONDS = 0.2, 20


def paper_sweeps() -> dict[str, list[str]]:
    """The arguments of the sweep behind each table of the papers."""
    sweeps = yaml.safe_load(Path(__file__).with_name("papers.yml").read_bytes())
    return {
        name: [str(word) for flag, values in flags.items() for word in (f"--{flag}", *values)]
        for name, flags in sweeps.items()
    }


def plan(
    folder: Path,
    methods: Sequence[str],
    envs: Sequence[str],
    seeds: Sequence[int],
    robustify_args: tuple[str, ...],
    **settings: Any,
) -> list[Job]:
    """Register one job per config, env and seed. A method may end in ``+robustify`` and in ``+mc``."""
    extras: dict[Path, set[str]] = defaultdict(set)
    for method in methods:
        name = re.sub(r"(\+robustify|\+mc)+$", "", method)
        extras[find_config(name).resolve()].update(method.removeprefix(name).split("+"))
    if len({config.stem for config in extras}) < len(extras):
        raise ValueError("Two configs have the same file name, which would give their runs the same folder.")
    for config in extras:
        algo_of(config)  # It refuses a name that tells no algorithm.
    jobs = []
    for seed, env, config in itertools.product(dict.fromkeys(seeds), dict.fromkeys(envs), extras):
        place = folder.resolve() / config.stem / re.sub(r"[^\w.-]", "-", env) / f"seed{seed}"
        copy_args = robustify_args if "robustify" in extras[config] else None
        job = Job(place, config, env, seed, copy_args, monte_carlo="mc" in extras[config], **settings)
        job.register()
        jobs.append(job)
    return jobs


@exit_on_sigterm()
def run_locally(
    jobs: list[Job],
    n_workers: int,
    report: Callable[[Job, str | None], None],
    tick: Callable[[list[Job]], None],
    gpus: Sequence[str] = (),
    time_limit: float = math.inf,
) -> None:
    """
    Run the jobs, calling ``report`` as each ends and ``tick`` with the running ones now and then.

    :param gpus: Each job gets the one of these that has the fewest jobs
    """
    waiting, last_tick = list(jobs), time.monotonic()
    deadline = last_tick + time_limit
    workers: list[Worker] = []
    try:
        while (waiting or workers) and time.monotonic() < deadline:
            while waiting and len(workers) < n_workers:
                taken = [worker.gpu for worker in workers]
                workers.append(Worker(waiting.pop(0), min(gpus, key=taken.count, default=None)))
            time.sleep(_POLL_SECONDS)
            for worker in [worker for worker in workers if worker.process.poll() is not None]:
                workers.remove(worker)
                report(worker.job, worker.wait())
            if time.monotonic() > last_tick + _TICK_SECONDS:
                last_tick = time.monotonic()
                tick([worker.job for worker in workers])
    finally:
        # After a signal or at the time limit, they all save at once.
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.wait()
