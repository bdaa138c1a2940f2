"""
Robustify the teachers of benchmarks/teachers.py without a front end, and play each copy and its teacher on every split.

A run that the results file already holds is skipped, so the command can be stopped and repeated.
"""

import argparse
import csv
import itertools
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3 import PPO
from tasks import TASKS

from sb3_visgen import evaluate_generalization, robustify

_DMC = ["train", "color_hard", "video_hard"]
SPLITS = {"cartpole": _DMC, "cup": _DMC, "walker": _DMC, "car": ["train", "domain_randomize"], "coinrun": ["train", "test"]}
SPLITS["collect"] = ["train", "color_easy", "color_hard", "moving_background"]
EPISODES = {"cartpole": 10, "cup": 10, "walker": 10, "car": 10, "collect": 500, "coinrun": 100}
METHODS: dict[str, dict[str, Any]] = {
    "teacher": {},
    "stock": {"front_end": False, "against": ["color", "lighting", "background"]},
}
COLUMNS = ["task", "method", "seed", "budget", "seconds", "split", "episodes", "return", "success_rate", "data", "warnings"]


def measure(task: str, method: str, seed: int, args: argparse.Namespace) -> list[list[Any]]:
    model = PPO.load(args.teachers / f"{task}.zip", device="cpu")  # The budgets are those of one core.
    start, n_envs = time.monotonic(), 10 if EPISODES[task] > 10 else 1
    with warnings.catch_warnings(record=True) as caught:
        if method != "teacher":
            options = dict(time_budget=args.seconds, n_envs=n_envs, seed=seed, progress_bar=False, **METHODS[method])
            model = robustify(model, TASKS[task], save_path=args.teachers / f"{task}_{method}_{seed}", **options)
    seconds, notes = round(time.monotonic() - start), [str(warning.message).split(". ")[0] for warning in caught]
    is_dmc = SPLITS[task] is _DMC
    envs = {split: partial(TASKS[task], split, **{"data_dir": args.data_dir} if is_dmc else {}) for split in SPLITS[task]}
    result = evaluate_generalization(model, envs, EPISODES[task], deterministic=task != "coinrun", n_envs=n_envs)
    print(f"{task}, {method}, seed {seed}, {seconds} s", *notes, result, sep="\n", flush=True)
    run = [task, method, seed, args.seconds * (method != "teacher"), seconds]
    return [
        [*run, name, len(s.returns), s.mean, s.success_rate, s.data_source, "; ".join(notes)] for name, s in result.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--seconds", type=int, default=900, help="the time budget of each copy")
    parser.add_argument("--teachers", type=Path, default=Path("teachers"))
    parser.add_argument("--data-dir", help="DMC-GB's data")
    parser.add_argument("-o", "--output", type=Path, default=Path("robust_copies.csv"))
    args = parser.parse_args()
    th.set_num_threads(1)
    if not args.output.is_file():
        args.output.write_text(",".join(COLUMNS) + "\n")
    for seed, task, method in itertools.product(args.seeds, args.tasks, args.methods):
        done = {tuple(row[:3]) for row in csv.reader(args.output.read_text().splitlines())}
        unwanted = method == "teacher" and seed != args.seeds[0]
        if not unwanted and (task, method, str(seed)) not in done:
            rows = measure(task, method, seed, args)
            with args.output.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
