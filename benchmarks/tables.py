"""Make the tables of the manual from the result files in docs/data. Each stands between two marks in its page."""

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import mean

import pandas as pd
import yaml

ROOT = Path(__file__).parents[1]
DATA = ROOT / "docs" / "data"
MARKED = re.compile(r"(<!-- table: ([\w ]+) -->\n).*?(<!-- end of table -->)", re.DOTALL)

Rows = list[list[str]]

SUITE = {
    "collect": "Collect",
    "catch": "Catch",
    "coinrun": "CoinRun-Small",
    "continuous": "Collect, continuous (SAC)",
    "doom": "Doom",
    "room": "Room",
}
TASKS = SUITE | {
    "cartpole": "DMC cartpole swingup",
    "walker": "DMC walker walk",
    "car": "CarRacing",
    "lift": "Lift",
    "dots": "Dots",
    "maze": "Maze",
}
SWEEPS = SUITE | {"continuous": "Collect, continuous"}
OTHER_COPIES = {"recordings": "From recordings", "last_default": "Without a front end"}
HEADLINES = {
    ("cartpole", "video_hard"): "DMC cartpole, with videos behind it",
    ("catch", "moving_background"): "Catch, a built-in game, with a moving background",
    ("coinrun", "test"): "CoinRun-Small, on new backgrounds",
    ("doom", "unseen"): "Doom, with other walls and floors",
    ("lift", "lab"): "A robot arm, with new objects, blur and a moved camera",
    ("room", "unseen"): "A 3D room, with other walls and floors",
}
ALGORITHMS = {"ppo": "PPO", "dqn": "DQN", "drqv2": "DrQ-v2", "drq": "DrQ", "sac": "SAC", "trpo": "TRPO"}
METHODS = {
    "baseline": "",
    "baseline+robustify": ", and then `robustify` without a front end",
    "robust": " with the second pass",
    "cnsn": " with CNSN",
    "pooled": " with pooled IMPALA",
    "netrand": " with Network Randomization",
    "netrand + MC(10)": " with Network Randomization and Monte Carlo inference",
    "jitter": " with colour jitter",
    "drac": " with DrAC",
    "svea": " with SVEA",
    "shifted_overlay": " with the shifted overlay",
    "sada": " with SADA",
    "pieg": " with PIE-G",
    "rad": " with RAD",
    "soda": " with SODA",
}
BARE_LINES = {"cnsn": "CNSN", "netrand": "Network Randomization"}
BLIND = {"blind": "A blind player", "random": "Random actions"}
ENCODERS = {"plain": "Plain", "cnsn": "With CNSN as published", "cnsn_reduced": "With CNSN, `p=0.25` and `batch_norm=False`"}
# Each row of the table of slips, and a pattern for the names of its cases
SLIPS = {
    "Swapped red and blue": "red and blue$",
    "A flipped or turned picture": "flipped|mirrored|transposed|turned",
    "Both of those": "red and blue, ",
    "Another crop or aspect": ".*(?:squeezed|crop)",
    "Black bars": "black bars",
    "Swapped cameras": "swapped cameras",
    "A frozen feed": "frozen",
    "All slips": "(?!clean)",
}


def read(name: str) -> pd.DataFrame:
    """A file of results. Its ``score`` is the return, or on CoinRun the success rate in percent."""
    data = pd.read_csv(DATA / f"{name}.csv")
    percent = data.iloc[:, 0].str.contains("coinrun", case=False)
    return data.assign(percent=percent, score=data["return"].mask(percent, 100 * data["success_rate"]))


def score(runs: pd.DataFrame, spread: bool = True) -> str:
    """The mean over seeds, with the worst and the best seed if they differ."""
    if runs.empty:
        return ""
    digits = 2 if runs["score"].abs().max() < 10 and not runs["percent"].any() else 0
    if "digits" in runs:
        digits = runs["digits"].max()
    middle, low, high = (f"{value:.{digits}f}" for value in runs["score"].agg(["mean", "min", "max"]))
    return middle + "%" * bool(runs["percent"].any()) + f" ({low} to {high})" * (spread and low != high)


def where(data: pd.DataFrame, **values: str | float) -> pd.DataFrame:
    return data[(data[list(values)] == pd.Series(values)).all(axis=1)]


def read_front_ends() -> pd.DataFrame:
    """The tasks that have a default copy. ``kept`` is a share of the teacher's seen return."""
    data = pd.read_csv(DATA / "front_ends.csv")
    data = data[data["task"].isin(where(data, method="env")["task"])]
    seen = data["task"].map(where(data, method="teacher", split="train").set_index("task")["return"])
    digits = seen.map(lambda value: 0 if value >= 100 else 1 if value >= 2 else 2)
    return data.assign(score=data["return"], percent=False, digits=digits, kept=data["return"] / seen)


def on_new_looks(data: pd.DataFrame) -> pd.DataFrame:
    return data[~data["split"].isin(["train", "blur"])]


def front_ends() -> Rows:
    """A copy that was not made leaves its cells empty. A task that has no title is an error."""
    data, rows = read_front_ends(), [["Task", "Seconds", "Split", "Teacher", "Copy", "Kept", *OTHER_COPIES.values()]]
    for task in sorted(data["task"].unique(), key=list(TASKS).index):
        for split, runs in where(data, task=task, method="env").groupby("split", sort=False):
            teacher, *others = (score(where(data, task=task, method=m, split=split)) for m in ("teacher", *OTHER_COPIES))
            start = [TASKS[task], str(runs["cpu_seconds"].min())] if split == "train" else ["", ""]
            rows.append([*start, f"`{split}`", teacher, score(runs), f"{runs['kept'].mean():.0%}", *others])
    return rows


def slips() -> Rows:
    def counts(title: str, cases: pd.DataFrame, hits: pd.Series) -> list[str]:
        parts = cases["look"] == "train", cases["look"] != "train", ~cases["tuned_on"]
        return [title, *(f"{hits[part].sum()} of {part.sum()}" for part in parts)]

    data = pd.read_csv(DATA / "slips.csv")
    rows = [["What was named", "In the seen look", "In new looks", "On the held-out tasks, in all looks"]]
    for title, pattern in SLIPS.items():
        cases = data[data["case"].str.match(pattern)]
        rows.append(counts(title, cases, cases["named"]))
    slipped, clean = (data[data["case"].str.startswith("clean") == is_clean] for is_clean in (False, True))
    return [
        *rows,
        counts("All slips, with the right remedy", slipped, slipped["exact"]),
        counts("A wrong slip, in footage that has another", slipped, slipped["wrong"] > 0),
        counts("A slip in clean footage", clean, clean["wrong"] > 0),
    ]


def estimates() -> Rows:
    data = pd.read_csv(DATA / "footage_judge.csv")
    rows = [["Estimate", "Tasks", "Looks", "Rank correlation", "Mean error", "Truth within its range"]]
    for field in ("original_kept", "kept"):
        for title, part in (("All twelve", data), ("The six held out", data[data["held_out"]])):
            truth, estimate = part[f"true_{field}"].clip(0, 1), part[field]
            correlation, error = truth.corr(estimate, method="spearman"), (truth - estimate).abs().mean()
            is_within = truth.between(part[f"{field}_low"], part[f"{field}_high"])
            rows.append([f"`{field}`", title, str(len(part)), f"{correlation:.2f}", f"{error:.2f}", f"{is_within.mean():.0%}"])
    return rows


def verdicts() -> Rows:
    rows = [["Verdict", "Looks", "Least that was kept", "Mean that was kept"]]
    for verdict, kept in pd.read_csv(DATA / "footage_judge.csv").groupby("verdict")["true_kept"]:
        rows.append([f"`{verdict}`", str(len(kept)), f"{kept.min():.0%}", f"{kept.mean():.0%}"])
    return rows


def fits() -> Rows:
    rows = [["Task", "Split", "Seconds", "Before", "Control", "Fitted"]]
    for run in pd.read_csv(DATA / "footage_fit.csv").itertuples():
        shares = f"{run.before:.0%}", f"{run.control:.0%}", "refused" if run.refused else f"{run.fitted:.0%}"
        rows.append([TASKS[str(run.task)], f"`{run.look}`", str(run.cpu_seconds), *shares])
    return rows


def headline() -> Rows:
    rows = [["Task and change", "Agent, as trained", "Agent, after the change", "Robust copy"]]
    for (task, split), title in HEADLINES.items():
        data = where(read_front_ends(), task=task)
        changed = on_new_looks(data) if split == "unseen" else where(data, split=split)
        cells = where(data, method="teacher", split="train"), where(changed, method="teacher"), where(changed, method="env")
        seen, before, after = (score(runs, spread=False) for runs in cells)
        rows.append([title, seen, before, f"**{after}**"])
    return rows


def by_method(data: pd.DataFrame) -> Iterable[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Each method's title, its runs, and those of its algorithm alone. A method that has no title is an error."""
    names = [f"{algorithm}_{method}" for algorithm in ALGORITHMS for method in METHODS]
    for name in sorted(data["method"].unique(), key=names.index):
        algorithm, method = name.split("_", 1)
        yield ALGORITHMS[algorithm] + METHODS[method], where(data, method=name), where(data, method=f"{algorithm}_baseline")


def sweep(name: str) -> Rows:
    data = read(name)
    splits = data["split"].unique()
    rows = [["Method", "Seeds", *(f"`{split}`" for split in splits)]]
    for title, runs, _ in by_method(data):
        rows.append([title, str(runs["seed"].nunique()), *(score(where(runs, split=split)) for split in splits)])
    return rows


def ranking(name: str) -> Rows:
    """A sweep's table with the time of each method, and the one with the best mean on the unseen splits first."""
    (header, *rows), methods = sweep(name), [runs for _, runs, _ in by_method(read(name))]
    unseen = [runs[runs["split"] != "train"]["score"].mean() for runs in methods]
    for row, runs in zip(rows, methods, strict=True):
        row.append(f"{runs['cpu_seconds'].mean() / 60:.0f}")
    return [[*header, "CPU minutes"], *(row for _, row in sorted(zip(unseen, rows, strict=True), reverse=True))]


def starpilot() -> Rows:
    data, rows = pd.read_csv(DATA / "blind_starpilot.csv"), ranking("starpilot")
    for policy, title in BLIND.items():
        runs = where(data.assign(score=data["return"], percent=False), policy=policy)
        rows.append([title, str(runs["seed"].nunique()), *(score(where(runs, split=s)) for s in ("train", "test")), ""])
    return rows


def costs(*names: str) -> Rows:
    """Each method against its algorithm alone, on the seeds whose learning was recorded for both."""
    rows = [["Task", "Method", "Seeds", "Seen return", "Steps to learn"]]
    for name in names:
        for title, runs, plain in by_method(where(read(name), split="train").dropna(subset="cpu_seconds")):
            seeds = set(runs["seed"]) & set(plain["seed"])
            if seeds and not runs.equals(plain):
                runs, plain = (side[side["seed"].isin(seeds)] for side in (runs, plain))
                seen, steps = (runs[key].mean() / plain[key].mean() for key in ("score", "steps_to_90"))
                n_short = runs["steps_to_90"].isna().sum()
                learning = f"Not reached by {n_short}" if n_short else f"{steps:.2f}×"
                rows.append([SWEEPS[name], title, str(len(seeds)), f"{seen:.0%}", learning])
    return rows


def claims(paper: str) -> Rows:
    def figure(match: re.Match[str]) -> str:
        runs = where(read(match[1]), method=match[2], split=match[3])
        if runs.empty:
            raise ValueError(f"docs/data has no runs for {match[0]}.")
        return score(runs)

    rows = [["Claim", "Theirs", "Ours", "Our budget", "Did it hold?"]]
    for claim in yaml.safe_load(Path(__file__).with_name("claims.yml").read_bytes())[paper]:
        ours = re.sub(r"\{(\w+) ([^}]+) (\w+)\}", figure, claim.get("ours", ""))
        rows.append([claim["claim"], claim["theirs"], ours, claim.get("budget", ""), claim.get("held", "Not tested")])
    return rows


def probe_coinrun() -> Rows:
    copies = where(pd.read_csv(DATA / "probe_coinrun.csv"), layer="published").set_index("seed")
    teachers = where(read("coinrun"), method="ppo_baseline", split="test").set_index("seed")["success_rate"]
    header = ["Seed", "Copy on `train`", "Copy on `test`", "Plain agent on `test`"]
    rates = {seed: (row["train"], row["test"], teachers[seed]) for seed, row in copies.iterrows()}
    return [header, *([str(seed), *(f"{rate:.0%}" for rate in row)] for seed, row in rates.items())]


def probe_cartpole() -> Rows:
    data = pd.read_csv(DATA / "probe_cartpole.csv")
    splits = data.columns.drop(["method", "seed", "steps"])
    rows = [["Encoder", *(f"`{split}`" for split in splits)]]
    for method, title in ENCODERS.items():
        runs = where(data, method=method)
        rows.append([title, *(score(runs.assign(score=runs[split], percent=False)) for split in splits)])
    return rows


def solvable() -> Rows:
    rows = [["Task", "Scripted policy", "Random actions"]]
    for task in ("maze", "lift"):
        splits = json.loads((DATA / f"{task}.json").read_bytes())["splits"]
        rows.append([task.title(), *(f"{mean(splits[policy]['returns']):.0f}" for policy in ("scripted", "random"))])
    return rows


def read_defaults() -> pd.DataFrame:
    """The runs on the suite. An agent's unseen splits become one, ``unseen``, with their mean."""
    data = pd.read_csv(DATA / "defaults.csv")
    data["split"] = data["split"].where(data["split"] == "train", "unseen")
    keys = ["task", "method", "seed", "stage", "steps", "split", "strength", "cpu_seconds"]
    data = data.groupby(keys, as_index=False).agg(score=("return", "mean"))
    return data.assign(percent=False, digits=[1 if task in ("coinrun", "doom") else 2 for task in data["task"]])


def defaults_learning() -> Rows:
    """Stock SB3 after a task's steps, against each method after 1.25 times as many."""
    data = where(read_defaults(), split="train")
    rows = [["Task", "Seeds", "Steps", "Stock", *(cell for title in BARE_LINES.values() for cell in (title, "Share"))]]
    for task, title in SUITE.items():
        stock = where(data, task=task, method="stock", stage=1.0)
        rows.append([title, str(len(stock)), f"{stock['steps'].max():,}", score(stock)])
        for runs in (where(data, task=task, method=method, stage=1.25) for method in BARE_LINES):
            rows[-1] += [score(runs), f"{runs['score'].mean() / stock['score'].mean():.0%}"]
    return rows


def final_shares(method: str, column: str, split: str) -> float:
    """The mean over the suite of a method's figure at the end of its runs, as a share of stock SB3's on the seen split."""
    data = where(read_defaults(), stage=2.0)
    ours, stock = where(data, method=method, split=split), where(data, method="stock", split="train")
    return (ours.groupby("task")[column].mean() / stock.groupby("task")[column].mean()).mean()


def defaults_returns(split: str) -> Rows:
    data, methods = where(read_defaults(), stage=2.0, split=split), {"stock": "Stock"} | BARE_LINES
    rows = [["Task", *methods.values()]]
    rows += [[title, *(score(where(data, task=task, method=method)) for method in methods)] for task, title in SUITE.items()]
    return [*rows, ["Mean share of stock's seen return", *(f"{final_shares(m, 'score', split):.0%}" for m in methods)]]


def defaults_strengths() -> Rows:
    data = where(read_defaults(), stage=2.0, split="train")
    rows = [["Task", *(cell for title in BARE_LINES.values() for cell in (f"Strength of {title}", "Time"))]]
    for task, title in SUITE.items():
        rows.append([title])
        for runs in (where(data, task=task, method=method) for method in BARE_LINES):
            time = runs["cpu_seconds"].mean() / where(data, task=task, method="stock")["cpu_seconds"].mean()
            rows[-1] += [score(runs.assign(score=runs["strength"], digits=2)), f"{time:.1f}×"]
    return rows


def one_liners() -> Rows:
    rows = [["Method", "Return under new looks, without it", "With it", "Cost"]]
    before = final_shares("stock", "score", "unseen")
    for method, title in BARE_LINES.items():
        after, time = final_shares(method, "score", "unseen"), final_shares(method, "cpu_seconds", "train")
        rows.append([title, f"{before:.0%}", f"{after:.0%}", f"Training takes {time:.1f} times as long"])
    copies = on_new_looks(read_front_ends())
    before, after = (where(copies, method=method).groupby("task")["kept"].mean().mean() for method in ("teacher", "env"))
    low, high = where(copies, method="env").groupby("task")["cpu_seconds"].min().agg(["min", "max"]) / 60
    return [
        *rows,
        ["`robustify`", f"{before:.0%}", f"{after:.0%}", f"{low:.0f} to {high:.0f} minutes of one core, after training"],
    ]


def speed(section: str, name: str = "speed") -> Rows:
    data = where(pd.read_csv(DATA / f"{name}.csv", dtype=str, keep_default_na=False), section=section)
    cells = {(row.case, row.measure): row.value + row.unit for row in data.itertuples()}
    measures = data["measure"].unique()
    return [["", *measures], *([case, *(cells.get((case, m), "") for m in measures)] for case in data["case"].unique())]


TABLES: dict[str, Callable[..., Rows]] = {
    table.__name__: table
    for table in (
        front_ends,
        slips,
        estimates,
        verdicts,
        fits,
        headline,
        sweep,
        ranking,
        starpilot,
        costs,
        claims,
        probe_coinrun,
        probe_cartpole,
        solvable,
        defaults_learning,
        defaults_returns,
        defaults_strengths,
        one_liners,
        speed,
    )
}


def to_markdown(rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def fill(match: re.Match[str]) -> str:
    name, *arguments = match[2].split()
    return f"{match[1]}\n{to_markdown(TABLES[name](*arguments))}\n{match[3]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a table is out of date")
    args = parser.parse_args()
    pages = {page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
    stale = {page: filled for page, text in pages.items() if (filled := MARKED.sub(fill, text)) != text}
    if args.check and stale:
        sys.exit(f"The tables of {', '.join(page.name for page in stale)} differ from docs/data. Run `make tables`.")
    for page, text in stale.items():
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
