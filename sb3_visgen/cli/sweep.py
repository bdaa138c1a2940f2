"""``sb3-visgen sweep``."""

import argparse
import os
import shlex
import sys
from pathlib import Path

import psutil
from rl_zoo3.utils import StoreDict

from sb3_visgen.common.checks import as_count
from sb3_visgen.envs.registry import find
from sb3_visgen.experiments.sweeps.job import LOG_FILE, Job
from sb3_visgen.experiments.sweeps.slurm import run_on_slurm
from sb3_visgen.experiments.sweeps.sweep import plan, run_locally


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-visgen sweep",
        description="Train and evaluate methods x envs x seeds. Run again, it skips what is finished and resumes the rest.",
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        required=True,
        help="shipped configs or your own files; NAME+robustify adds a robust copy, and NAME+mc Monte Carlo inference",
    )
    parser.add_argument("--envs", nargs="+", required=True, help="environment ids")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="the seeds themselves (default: 0 1 2)")
    parser.add_argument("-f", "--folder", type=Path, default=Path("runs"), help="default: runs")
    parser.add_argument("-n", "--n-timesteps", type=int, help="steps per run (default: the config's)")
    parser.add_argument("--episodes", type=int, default=100, help="evaluation episodes per split (default: 100)")
    parser.add_argument("--no-analyses", dest="analyses", action="store_false")
    parser.add_argument("--train-args", type=shlex.split, default=[], help='more for `train`, as --train-args="--device cpu"')
    parser.add_argument("--eval-args", type=shlex.split, default=[], help='more for `eval`, as --eval-args="--stochastic"')
    parser.add_argument("--robustify-args", type=shlex.split, default=[], help="more for `robustify`, in the same way")
    parser.add_argument("-j", "--jobs", type=int, help="runs at once on this machine (default: as many as the cores allow)")
    parser.add_argument("--threads", type=int, default=1, help="torch threads per run (default: 1)")
    slurm_help = "submit to Slurm, with any of submitit's parameters: partition:\"'gpu'\" time:600 gpus_per_node:1"
    parser.add_argument("--slurm", nargs="*", action=StoreDict, metavar="KEY:VALUE", help=slurm_help)
    args = parser.parse_args(argv)

    for env_id in args.envs:
        if env_id.startswith("VisGen/"):
            find(env_id)
    steps = [] if args.n_timesteps is None else ["-n", str(as_count("--n-timesteps", args.n_timesteps))]
    episodes = ["--episodes", str(as_count("--episodes", args.episodes))]
    jobs = plan(
        args.folder,
        args.methods,
        args.envs,
        [as_count("--seeds", seed, minimum=0) for seed in args.seeds],
        robustify_args=tuple(args.robustify_args),
        train_args=(*steps, *args.train_args),
        eval_args=(*episodes, *["--analyses"] * args.analyses, *args.eval_args),
        threads=as_count("--threads", args.threads),
    )
    todo, outcomes = [job for job in jobs if not job.finished], {}
    print(f"{len(jobs)} runs, of which {len(jobs) - len(todo)} are finished already", flush=True)

    def report(job: Job, failure: str | None) -> None:
        outcomes[job] = failure
        outcome = "done" if failure is None else f"FAILED, {failure} (see {job.folder / LOG_FILE})"
        print(f"[{len(outcomes)}/{len(todo)}] {job}: {outcome}", flush=True)

    def tick(running: list[Job]) -> None:
        print("".join(f"    {job}: {job.progress()}\n" for job in running), end="", flush=True)

    if todo and args.slurm is not None:
        run_on_slurm(todo, args.folder, args.slurm, report)
    elif todo:
        cores = len(psutil.Process().cpu_affinity()) if sys.platform != "darwin" else os.cpu_count() or 1
        run_locally(todo, max(cores // args.threads, 1) if args.jobs is None else as_count("--jobs", args.jobs), report, tick)
    if n_failed := sum(failure is not None for failure in outcomes.values()):
        sys.exit(f"{n_failed} of {len(jobs)} runs failed. Run the same command again to retry them.")
