"""``sb3-visgen demo``: an agent fails when the picture changes, and its robust copy does not."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import torch as th

from sb3_visgen.cli import sweep
from sb3_visgen.cli.demo.pictures import before_and_after, mean_returns, save_overview, stored_result, trained_agent
from sb3_visgen.cli.demo.progress import Display
from sb3_visgen.evaluation.sources import is_benchmark
from sb3_visgen.experiments.report import write_report
from sb3_visgen.experiments.runs.manifest import record_files
from sb3_visgen.experiments.runs.replacing import make_room
from sb3_visgen.experiments.sweeps.job import Job

_ENV = "VisGen/Collect-v0"
_SHORT = [f"{Path(__file__).with_name('ppo_short.yml')}+robustify"]
_ALL_METHODS = ["ppo_baseline+robustify", "ppo_robust", "ppo_netrand", "ppo_cnsn"]


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sb3-visgen demo",
        description="Train PPO on a small game, measure it in new colours, make a robust copy, and compare the two. "
        "If it is stopped, the same command goes on.",
        epilog="Other arguments go to `sb3-visgen sweep`.",
    )
    parser.add_argument("-f", "--folder", default="demo", help="default: demo")
    parser.add_argument("--seeds", nargs="+", default=["0"], help="default: 0")
    parser.add_argument(
        "--all-methods",
        action="store_true",
        help="train for four times as long, and also compare robust training, Network Randomization and CNSN",
    )
    args, rest = parser.parse_known_args(argv)
    methods = _ALL_METHODS if args.all_methods else _SHORT
    defaults = ["--methods", *methods, "--envs", _ENV, "--seeds", *args.seeds, "--episodes", "500"]
    args = sweep.parse([*defaults, f"--folder={args.folder}", *rest])
    if args.methods == _SHORT and not args.robustify_args:
        args.robustify_args = ["--gradient-steps", "600"]  # This game needs fewer than the default.
    return args


def _finish(jobs: list[Job], args: argparse.Namespace, display: Display, doing: str) -> None:
    todo = [job for job in jobs if not job.finished]
    failures: list[str] = []

    def report(job: Job, failure: str | None) -> None:
        display.remove(job)
        if failure is not None:
            failures.append(f"{job} failed: {failure} (see {job.log})")
        elif len(todo) > 1:
            display.say(f"{job} is done.")

    with display.showing(doing if todo else f"{doing}: done earlier", todo):
        sweep.run_jobs(todo, args, report, tick=lambda running: None)
    if failures:
        sys.exit("\n".join([*failures, "Run the same command again to retry."]))


def _remaining_work(teachers: list[Job], jobs: list[Job]) -> str:
    if not teachers:
        return "Training the other methods"
    if len(teachers) < len(jobs):
        return "Making a robust copy of it, and training the other methods"
    return "Making a robust copy of it"


def run(argv: list[str]) -> None:
    args = _parse(argv)
    jobs, display = sweep.plan_jobs(args), Display(args.n_timesteps)
    teachers = [job for job in jobs if job.robustify_args is not None]

    if teachers:
        originals = [replace(job, robustify_args=None) for job in teachers]
        _finish(originals, args, display, f"Training an agent on {teachers[0].env}, and playing it in new looks")
        print(f"\n{stored_result(trained_agent(teachers[0]))}\n")
        print("Each row is one look of the game. The agent was trained on `train` alone.\n", flush=True)
    _finish(jobs, args, display, _remaining_work(teachers, jobs))
    _show_results(jobs, teachers, args, display)


def _show_results(jobs: list[Job], teachers: list[Job], args: argparse.Namespace, display: Display) -> None:
    page, picture, video = (args.folder / name for name in ("report.html", "demo.png", "demo.mp4"))
    filmed = next((job for job in teachers if is_benchmark(job.env)), None)
    drawn = [picture, video] if filmed else [picture]
    make_room(drawn)
    th.set_num_threads(args.threads)  # On single frames, more threads only wait for each other if the machine is busy.
    with display.showing("Drawing the results", []):
        tables, _ = write_report(args.folder, page)
        if filmed:
            comparison = before_and_after(trained_agent(filmed))
            comparison.save(video)
        if jobs == [filmed]:
            comparison.save(picture)
            tables = [mean_returns(comparison)]
        else:
            save_overview(args.folder, jobs[0].env, picture)
    record_files(args.folder, drawn)
    for table in tables:
        print(f"\n{table.title}\n{table}")
    print(f"\nPicture: {picture}")
    if filmed:
        print(f"Video:   {video}")
    print(f"Report:  {page}")
