"""
Keep a sweep's results in one CSV file, from which benchmarks/tables.py makes the tables of the manual.

Runs that the file holds and the sweep does not are kept, so a table can be filled in over several sweeps.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import provenance

from sb3_visgen.experiments.report.grouping import group_runs
from sb3_visgen.experiments.report.runs import EvaluatedRun, find_runs
from sb3_visgen.experiments.runs.manifest import Manifest


def learning_curve(run: EvaluatedRun) -> pd.Series:
    """The mean return of the latest training episodes, by step: a fortieth of them all, and at least ten."""
    steps, returns = run.episodes()
    return pd.Series(returns, steps).rolling(max(len(returns) // 40, 10)).mean()


def steps_to_reach(run: EvaluatedRun, target: float) -> int | None:
    curve = learning_curve(run)
    return next(iter(curve.index[curve >= target].astype(int)), None)


def cpu_seconds(run: EvaluatedRun) -> int | None:
    """Of training. A robust copy has that of its original, and its time budget."""
    original = run.folder.with_name(run.folder.name.removesuffix("_robust"))
    seconds = int(Manifest.read(original).cpu_seconds)
    if not seconds:
        return None
    if settings := run.agent.robustify_settings:
        budget = settings["time_budget"]
        return None if budget is None else seconds + round(budget)
    return seconds


def rows_of(env: str, methods: dict[str, list[EvaluatedRun]]) -> list[dict[str, Any]]:
    rows = []
    for method, runs in methods.items():
        plain = methods.get(f"{method.split('_')[0]}_baseline", [])
        target = 0.9 * np.mean([learning_curve(run).iloc[-1] for run in plain] or np.nan)
        for run in runs:
            start = {"env": env, "method": method, "seed": run.seed, "steps": run.result.settings["timesteps"]}
            # Costs are relative to the plain algorithm of the same sweep, so without it there are none to record.
            start |= {"cpu_seconds": cpu_seconds(run) if plain else None, "steps_to_90": steps_to_reach(run, target)}
            for name, split in run.result.items():
                scores = {"episodes": len(split.returns), "return": round(split.mean, 4), "success_rate": split.success_rate}
                rows.append(start | {"split": name, **scores, "data": split.data_source})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of a sweep. Its name becomes the file's.")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs" / "data", help="a folder")
    parser.add_argument("--commit", help="of the code that ran the sweep (default: this checkout's)")
    parser.add_argument("--processor", help="that ran the sweep (default: this machine's CPU)")
    args = parser.parse_args()
    runs, problems = find_runs(args.folder, evaluate=False)
    for name, state in problems:
        print(f"Left out {name}: {state}")
    if not runs:
        parser.error(f"{args.folder} has no run that has been evaluated.")
    table = pd.DataFrame([row for env, methods in group_runs(runs).items() for row in rows_of(env, methods)])
    table = table.assign(commit=args.commit or provenance.commit(), processor=args.processor or provenance.processor())
    file, keys = args.output / f"{args.folder.resolve().name}.csv", ["env", "method", "seed"]
    if file.is_file():
        table = pd.concat([table, pd.read_csv(file)]).drop_duplicates([*keys, "split"])[table.columns]
    table.sort_values(keys, kind="stable").convert_dtypes().to_csv(file, index=False, lineterminator="\n")


if __name__ == "__main__":
    main()
