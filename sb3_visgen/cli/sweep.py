"""``sb3-visgen sweep``."""

import argparse
import math
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sb3_visgen.checks import as_count, as_number
from sb3_visgen.cli.key_values import KeyValues
from sb3_visgen.evaluation.sources import is_benchmark
from sb3_visgen.experiments.sweeps.job import Job
from sb3_visgen.experiments.sweeps.machine import default_n_jobs, named_devices, shared_gpus
from sb3_visgen.experiments.sweeps.slurm import run_on_slurm
from sb3_visgen.experiments.sweeps.steps import DEFAULT_EPISODES
from sb3_visgen.experiments.sweeps.sweep import paper_sweeps, plan, run_locally


def _env_flags(kwargs: dict[str, Any]) -> list[str]:
    return ["--env-kwargs", *(f"{key}:{value!r}" for key, value in kwargs.items())] if kwargs else []


def parse(argv: list[str]) -> argparse.Namespace:
    papers = paper_sweeps()
    parser = argparse.ArgumentParser(
        prog="sb3-visgen sweep",
        description="Train and evaluate methods x envs x seeds. Run again, it skips what is finished and resumes the rest.",
    )
    parser.add_argument(
        "name",
        nargs="?",
        choices=papers,
        metavar="NAME",
        help=f"a table of the papers, whose settings the other flags can change: {', '.join(papers)}",
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        help="shipped configs or your own files; NAME+robustify adds a robust copy, and NAME+mc Monte Carlo inference",
    )
    parser.add_argument("--envs", nargs="+", help="environment ids")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="the seeds themselves (default: 0 1 2)")
    parser.add_argument("-f", "--folder", type=Path, default=Path("runs"), help="default: runs, or runs/NAME")
    parser.add_argument("-n", "--n-timesteps", type=int, help="steps per run (default: the config's)")
    parser.add_argument("--episodes", type=int, help=f"evaluation episodes per split (default: {DEFAULT_EPISODES})")
    parser.add_argument("--stochastic", action="store_true", help="sample actions in the evaluation")
    parser.add_argument("--data-dir", type=Path, metavar="PATH", help="DMC-GB's own colours and videos, for the evaluation")
    env_help = "arguments of the envs, in training and evaluation: image_size:64 train_weather:HardRainNoon"
    parser.add_argument("--env-kwargs", nargs="+", action=KeyValues, default={}, metavar="KEY:VALUE", help=env_help)
    parser.add_argument("--no-analyses", dest="analyses", action="store_false")
    parser.add_argument("--train-args", type=shlex.split, default=[], help='more for `train`, as --train-args="--device cpu"')
    parser.add_argument("--eval-args", type=shlex.split, default=[], help='more for `eval`, as --eval-args="--no-video"')
    parser.add_argument("--robustify-args", type=shlex.split, default=[], help="more for `robustify`, in the same way")
    parser.add_argument(
        "-j", "--jobs", type=int, help="runs at once (default: as many as the cores and the GPUs' memory allow)"
    )
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", help="then save and stop; the same command goes on")
    parser.add_argument("--threads", type=int, default=1, help="torch threads per run (default: 1)")
    slurm_help = "submit to Slurm, with any of submitit's parameters: partition:gpu time:600 gpus_per_node:1"
    parser.add_argument("--slurm", nargs="*", action=KeyValues, metavar="KEY:VALUE", help=slurm_help)
    args = parser.parse_args(argv)
    if args.name:
        table = parser.parse_args([*papers[args.name], "-f", f"runs/{args.name}"])
        args = parser.parse_args(argv, table)
    if not (args.methods and args.envs):
        parser.error("give --methods and --envs, or the name of a table")
    if args.time_limit is not None and args.slurm is not None:
        parser.error("--time-limit is for this machine. Give Slurm its own, as in --slurm time:600")
    if args.data_dir and not args.data_dir.expanduser().is_dir():
        parser.error(f"--data-dir {args.data_dir} is not a folder")
    return args


def plan_jobs(args: argparse.Namespace) -> list[Job]:
    for env_id in args.envs:
        is_benchmark(env_id)  # It refuses a misspelt one.
    steps = [] if args.n_timesteps is None else ["-n", str(as_count("--n-timesteps", args.n_timesteps))]
    data = {"data_dir": str(args.data_dir.expanduser().resolve())} if args.data_dir else {}
    eval_flags = [flag for flag, is_set in [("--analyses", args.analyses), ("--stochastic", args.stochastic)] if is_set]
    return plan(
        args.folder,
        args.methods,
        args.envs,
        [as_count("--seeds", seed, minimum=0) for seed in args.seeds],
        robustify_args=tuple(args.robustify_args),
        train_args=(*steps, *_env_flags(args.env_kwargs), *args.train_args),
        eval_args=(*eval_flags, *_env_flags(data), *args.eval_args),
        episodes=None if args.episodes is None else as_count("--episodes", args.episodes),
        threads=as_count("--threads", args.threads),
    )


def run_jobs(
    jobs: list[Job], args: argparse.Namespace, report: Callable[[Job, str | None], None], tick: Callable[[list[Job]], None]
) -> None:
    if not jobs:
        return
    if args.slurm is not None:
        run_on_slurm(jobs, args.folder, args.slurm, report)
    else:
        devices = named_devices(args.train_args, args.eval_args, args.robustify_args)
        n_jobs = default_n_jobs(args.threads, devices) if args.jobs is None else as_count("--jobs", args.jobs)
        time_limit = math.inf if args.time_limit is None else as_number("--time-limit", args.time_limit, low=1.0)
        run_locally(jobs, n_jobs, report, tick, shared_gpus(devices), time_limit)


def run(argv: list[str]) -> None:
    args = parse(argv)
    jobs = plan_jobs(args)
    todo, outcomes = [job for job in jobs if not job.finished], {}
    print(f"{len(jobs)} runs, of which {len(jobs) - len(todo)} are finished already", flush=True)

    def report(job: Job, failure: str | None) -> None:
        outcomes[job] = failure
        outcome = "done" if failure is None else f"FAILED, {failure} (see {job.log})"
        print(f"[{len(outcomes)}/{len(todo)}] {job}: {outcome}", flush=True)

    def tick(running: list[Job]) -> None:
        for job in running:
            print(f"    {job}: {job.progress()}", flush=True)

    run_jobs(todo, args, report, tick)
    if n_failed := sum(failure is not None for failure in outcomes.values()):
        sys.exit(f"{n_failed} of {len(jobs)} runs failed. Run the same command again to retry them.")
    if n_left := len(todo) - len(outcomes):
        sys.exit(f"The time is up, and {n_left} of {len(jobs)} runs are unfinished. Run the same command again to go on.")
