"""
Measure diagnose and robustify(footage=) with the copies that `benchmarks/front_ends.py --copies FOLDER --seeds N` has saved.

`calibrate` prints the weights of sb3_visgen/robust/prognosis.py, from shifts of the training split of six tasks.
`judge` compares the estimates with the truth in other looks, of those tasks and of the six others.
`fit` fits a copy to 300 frames of each place, beside a control that gets as many updates and no footage.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import provenance
import torch as th
from filming import filmed, load_copy, play
from front_ends import all_tasks, in_new_process
from scipy.optimize import least_squares
from suite import Task

from sb3_visgen import diagnose, robustify
from sb3_visgen.envs.procgen.themed import reuse_servers
from sb3_visgen.robust.prognosis import original_harm, robust_harm
from sb3_visgen.robust.symptoms import Symptoms
from sb3_visgen.robust.tolerance import Tolerance

CALIBRATION_TASKS = ["cartpole", "catch", "doom", "dots", "lift", "room"]
CALIBRATION_LOOKS = ["train", "color=0.4", "color=1", "lighting=1", "noise=1", "blur=1", "overlay=0.4", "overlay=0.9"]
CALIBRATION_LOOKS += ["objects=1", "bump=1", "rotate=0.3", "zoom=1"]
# The other tasks have few splits, so they get these too.
HELD_OUT_SHIFTS = ["overlay=0.7", "color=0.8", "rotate=0.2"]
# Looks of the splits in which the copy keeps under 85%, and one of a task whose background tells the way
PLACES = {
    "doom": ["marble"],
    "lift": ["test_fixed", "lab_fixed", "objects", "block"],
    "cartpole": ["video_hard"],
    "walker": ["video_hard"],
    "maze": ["test_fixed"],
}
N_UPDATES, N_STATES = 1000, 3000


def diagnoses(folder: Path, name: str, task: Task, looks: list[str]) -> list[dict[str, Any]]:
    copy, seen, rows = load_copy(folder, name, task), filmed(folder, name, task, "train").original, []
    for look in looks:
        footage, original, robust = filmed(folder, name, task, look)
        result = diagnose(copy, footage, verbose=False)
        row = {"task": name, "look": look, "held_out": name not in CALIBRATION_TASKS, "verdict": result.verdict}
        for field, truth in (("original_kept", original), ("kept", robust)):
            low, high = getattr(result, f"{field}_range")
            row |= {f"true_{field}": truth / seen, field: getattr(result, field), f"{field}_low": low, f"{field}_high": high}
        rows.append(row | result.symptoms._asdict() | (result.tolerance or Tolerance())._asdict())
    return rows


def fits(folder: Path, name: str, task: Task, looks: list[str]) -> list[dict[str, Any]]:
    copy, seen, rows = load_copy(folder, name, task), filmed(folder, name, task, "train").original, []
    go_on = partial(robustify, copy, partial(task.make_env, "train"), n_envs=min(task.n_envs, 5), progress_bar=False)
    control = go_on(N_UPDATES, n_states=N_STATES, learning_rate=5e-4, n_eval_episodes=0)
    for look in looks:
        footage, _, before = filmed(folder, name, task, look)
        start = time.process_time()
        try:
            fitted = go_on(footage=footage)
        except ValueError as error:
            print(error)
            fitted = copy
        row = {"task": name, "look": look, "cpu_seconds": round(time.process_time() - start), "before": before / seen}
        row["refused"] = fitted is copy
        rows.append(
            row
            | {key: play(agent, task, look, task.episodes) / seen for key, agent in [("control", control), ("fitted", fitted)]}
        )
    return rows


def measure(args: argparse.Namespace, name: str) -> None:
    th.set_num_threads(1)
    task, source = all_tasks(args.data_dir)[name], {"commit": provenance.commit(), "processor": provenance.processor()}
    looks = {
        "calibrate": CALIBRATION_LOOKS,
        "judge": [*task.unseen, *([] if name in CALIBRATION_TASKS else HELD_OUT_SHIFTS)],
        "fit": PLACES.get(name, []),
    }[args.step]
    with reuse_servers():
        rows = (fits if args.step == "fit" else diagnoses)(args.copies, name, task, looks)
    provenance.append(args.output, pd.DataFrame(rows).round(3), source)


def print_weights(data: pd.DataFrame) -> None:
    symptoms = [Symptoms(*row) for row in data[list(Symptoms._fields)].itertuples(index=False)]
    tolerances = [Tolerance(*row) for row in data[list(Tolerance._fields)].itertuples(index=False)]

    def show(name: str, harm: Callable[[Symptoms, Any], float], n_weights: int, truth: str) -> None:
        def errors(weights: np.ndarray) -> np.ndarray:
            shares = [tolerance.share(harm(row, weights)) for row, tolerance in zip(symptoms, tolerances, strict=True)]
            return shares - data[truth].clip(0, 1).to_numpy()

        fit = least_squares(errors, np.ones(n_weights), bounds=(0, np.inf), loss="soft_l1", f_scale=0.1)
        print(f"{name}_WEIGHTS = {tuple(fit.x.round(2).tolist())}")

    show("ORIGINAL", original_harm, 2, "true_original_kept")
    show("ROBUST", robust_harm, 2, "true_kept")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["calibrate", "judge", "fit"])
    parser.add_argument("--copies", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=all_tasks(None))
    parser.add_argument("--data-dir", help="DMC-GB's data")
    parser.add_argument("-o", "--output", type=Path, help="default: footage_STEP.csv. Tasks that it holds are skipped.")
    args = parser.parse_args()
    args.output = args.output or Path(f"footage_{args.step}.csv")
    done = set(pd.read_csv(args.output)["task"]) if args.output.is_file() else set()
    for name in args.tasks or {"calibrate": CALIBRATION_TASKS, "judge": all_tasks(None), "fit": PLACES}[args.step]:
        if name not in done:
            in_new_process(measure, args, name)
    if args.step == "calibrate":
        print_weights(pd.read_csv(args.output))


if __name__ == "__main__":
    main()
