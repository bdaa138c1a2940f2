"""Train and evaluate methods x envs x seeds, each in processes of its own."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import yaml

from sb3_visgen.experiments.sweeps.job import Job
from sb3_visgen.experiments.sweeps.processes import Processes
from sb3_visgen.experiments.training.configs import algo_of, find_config
from sb3_visgen.storage.signals import exit_on_sigterm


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
    configs: dict[Path, dict[str, Any]] = {
        config: {"robustify_args": robustify_args if "robustify" in names else None, "monte_carlo": "mc" in names}
        for config, names in extras.items()
    }
    if len({config.stem for config in configs}) < len(configs):
        raise ValueError("Two configs have the same file name, which would give their runs the same folder.")
    jobs = [
        Job(
            folder.resolve() / config.stem / re.sub(r"[^\w.-]", "-", env) / f"seed{seed}",
            config,
            env,
            seed,
            **extra,
            **settings,
        )
        for seed in dict.fromkeys(seeds)
        for env in dict.fromkeys(envs)
        for config, extra in configs.items()
    ]
    for job in jobs:
        algo_of(job.config)
        job.register()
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
    """Run the jobs, calling ``report`` as each ends and ``tick`` with the running ones now and then."""
    pool, processes = ThreadPoolExecutor(n_workers), Processes(gpus)
    deadline = time.monotonic() + time_limit
    try:
        pending = {pool.submit(job.run, processes): job for job in jobs}
        while pending and (seconds_left := deadline - time.monotonic()) > 0:
            done, _ = wait(pending, timeout=min(seconds_left, 20), return_when=FIRST_COMPLETED)
            for future in done:
                report(pending.pop(future), future.result())
            if not done:
                tick([job for future, job in pending.items() if future.running()])
    finally:
        # After a signal or at the time limit, this waits for the runs to save.
        processes.stop()
        pool.shutdown(cancel_futures=True)
