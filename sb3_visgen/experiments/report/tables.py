"""The report's tables. Intervals cover 95% and are over runs."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sb3_visgen.evaluation import SplitResult
from sb3_visgen.evaluation.statistics import bootstrap_interval, interquartile_mean, student_interval
from sb3_visgen.evaluation.tables import Table, with_interval
from sb3_visgen.experiments.report.runs import EvaluatedRun

Methods = dict[str, list[EvaluatedRun]]

_PUBLISHED = yaml.safe_load(Path(__file__).with_name("published.yml").read_bytes())
_ANALYSES = {
    "cycle_2way": "2-way cycle-consistency (higher is better)",
    "cycle_3way": "3-way cycle-consistency (higher is better)",
    "entropy_seen": "Grad-CAM entropy, seen (lower is better)",
    "entropy_unseen": "Grad-CAM entropy, unseen (lower is better)",
    "fgsm_return": "seen return under FGSM (higher is better)",
}


def split_names(methods: Methods) -> list[str]:
    return list(dict.fromkeys(split for runs in methods.values() for run in runs for split in run.result))


def scores(
    runs: list[EvaluatedRun], split: str, measure: Callable[[SplitResult], Any] = lambda split: split.mean
) -> list[float]:
    values = (measure(run.result[split]) for run in runs if split in run.result)
    return [value for value in values if value is not None]


def _cell(values: list[float], percent: bool = False) -> str:
    if not values:
        return with_interval(None)
    interval = student_interval(values)
    if interval is not None and percent:
        interval = max(interval[0], 0.0), min(interval[1], 1.0)
    return with_interval(float(np.mean(values)), interval, percent)


def return_table(env: str, methods: Methods) -> Table:
    splits = split_names(methods)
    rows = [
        [label, str(len(runs)), f"{runs[0].timesteps:,}", *(_cell(scores(runs, split)) for split in splits)]
        for label, runs in methods.items()
    ]
    return Table(["method", "runs", "steps", *splits], rows, f"{env}: return")


def success_table(env: str, methods: Methods) -> Table:
    splits = split_names(methods)
    rows = []
    for label, runs in methods.items():
        rates = [scores(runs, name, lambda split: split.success_rate) for name in splits]
        if any(rates):
            rows.append([label, *(_cell(values, percent=True) for values in rates)])
    return Table(["method", *splits], rows, f"{env}: success rate")


def analysis_table(env: str, methods: Methods) -> Table:
    rows = []
    for label, runs in methods.items():
        columns = {key: [run.analysis[key] for run in runs if run.analysis.get(key) is not None] for key in _ANALYSES}
        if any(columns.values()):
            rows.append([label, *(_cell(values, percent="cycle" in key) for key, values in columns.items())])
    return Table(["method", *_ANALYSES.values()], rows, f"{env}: analyses")


def _our_scores(runs: list[EvaluatedRun], split: str, source: dict[str, Any]) -> list[float]:
    """Each run's score, measured as the published ``source`` measures it."""
    if split == "unseen weathers":
        unseen = [name for name in runs[0].result if name not in ("train", *source.get("seen", []))]
        return [float(np.mean([run.result[name].mean for name in unseen])) for run in runs if unseen]
    if source.get("success", False):
        return scores(runs, split, lambda split: split.success_rate)
    return scores(runs, split)


def _our_setup(run: EvaluatedRun, split: str, source: dict[str, Any]) -> str:
    data = run.result[split].data_source if split in run.result else None
    return "; ".join(filter(None, [run.setup["steps"], data, run.setup["env"], source.get("ours")]))


def published_table(env: str, methods: Methods) -> Table:
    """Published figures for the methods and splits that were run, each with how our runs differ."""
    rows = []
    for source in _PUBLISHED["results"]:
        their_setup = f"{source['source']}: {source['setup']}"
        for label, runs in methods.items():
            figures = source["figures"].get(env, {}).get(runs[0].agent.method, [])
            for split, published in zip(source["splits"], figures, strict=False):
                ours = _our_scores(runs, split, source)
                if ours and published is not None:
                    cell = _cell(ours, percent=source.get("success", False))
                    rows.append([label, split, cell, str(published), _our_setup(runs[0], split, source), their_setup])
    header = ["method", "split", "ours", "published", "our setup", "published setup"]
    return Table(header, rows, f"{env}: beside published figures")


def _scale(env: str) -> tuple[str, float, float]:
    """The family within which scores of ``env`` can be pooled, and the scores that count as 0 and as 1 there."""
    if env.startswith("VisGen/Procgen-"):
        low, high = _PUBLISHED["procgen_ranges"][env.split("-")[1]]
        return "Procgen, normalised by each game's score range", low, high
    if env.startswith("VisGen/DMC-"):
        return "DMC, return / 1000", 0, 1000
    return env, 0, 1


def _iqm_cell(scores_by_env: list[list[float]] | None) -> str:
    if scores_by_env is None:
        return with_interval(None)
    return with_interval(float(interquartile_mean(*scores_by_env)), bootstrap_interval(scores_by_env, interquartile_mean))


def _iqm_table(family: str, groups: dict[str, Methods]) -> Table:
    # By label and split, the scaled scores of each env
    pooled: dict[str, dict[str, list[list[float]]]] = defaultdict(dict)
    for env, methods in groups.items():
        _, low, high = _scale(env)
        for label, runs in methods.items():
            for split in split_names({label: runs}):
                pooled[label].setdefault(split, []).append([(score - low) / (high - low) for score in scores(runs, split)])
    splits = list(dict.fromkeys(split for by_split in pooled.values() for split in by_split))
    rows = []
    for label, by_split in pooled.items():
        n_envs = max(map(len, by_split.values()))
        rows.append([label, str(n_envs), *(_iqm_cell(by_split.get(split)) for split in splits)])
    return Table(["method", "envs", *splits], rows, f"{family}: interquartile mean")


def iqm_tables(groups: dict[str, Methods]) -> list[Table]:
    """Interquartile means over all runs of a family, with intervals from a bootstrap that is stratified by env."""
    families: dict[str, dict[str, Methods]] = defaultdict(dict)
    for env, methods in groups.items():
        family, _, _ = _scale(env)
        families[family][env] = methods
    return [_iqm_table(family, members) for family, members in families.items()]
