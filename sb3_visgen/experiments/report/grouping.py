"""Decide which runs are seeds of one experiment."""

from collections import defaultdict

from sb3_visgen.experiments.report.runs import EvaluatedRun


def _method(run: EvaluatedRun) -> str:
    result, method = run.result, run.name or run.agent.method
    if samples := result.settings.get("mc_samples"):
        method += f" + MC({samples})"
    if result.settings.get("shifts"):
        method += " (shifts)"
    for name in result:
        if name not in (result.seen, *result.unseen):
            method += f" (saw {name})"
    return method


def _precedence(run: EvaluatedRun) -> tuple[int, int, int]:
    """The result with the most episodes counts. A copy of a file has the longer name. Of two runs, the later one counts."""
    n_episodes = sum(len(split.returns) for split in run.result.values())
    return -n_episodes, len(run.file.name), -run.file.stat().st_mtime_ns


def split_off_repeats(runs: list[EvaluatedRun]) -> tuple[list[EvaluatedRun], list[tuple[EvaluatedRun, EvaluatedRun]]]:
    """One result for each seed of each experiment, and each other one with the result that stands for it."""
    kept: dict[str, EvaluatedRun] = {}
    repeats = []
    for run in sorted(runs, key=_precedence):
        is_pooled = not run.name and run.seed is not None
        seed = (run.seed, run.agent.args.get("trained_agent")) if is_pooled else run.folder
        key = repr((run.env, _method(run), sorted(run.setup.items()), seed))
        if key in kept:
            repeats.append((run, kept[key]))
        else:
            kept[key] = run
    return sorted(kept.values(), key=lambda run: run.file), repeats


def group_runs(runs: list[EvaluatedRun]) -> dict[str, dict[str, list[EvaluatedRun]]]:
    """Runs by env and label. Runs of one method that differ in more than the seed get labels that say how."""
    by_method: dict[tuple[str, str], list[EvaluatedRun]] = defaultdict(list)
    for run in runs:
        by_method[run.env, _method(run)].append(run)
    groups: dict[str, dict[str, list[EvaluatedRun]]] = defaultdict(lambda: defaultdict(list))
    for (env, method), members in sorted(by_method.items()):
        keys = dict.fromkeys(key for run in members for key in run.setup)
        values = {key: list(dict.fromkeys(run.setup.get(key) for run in members)) for key in keys}
        for run in members:
            setup = run.setup | {"config": f"settings {values['config'].index(run.setup['config']) + 1}"}
            differences = [text for key, text in setup.items() if text and len(values[key]) > 1]
            label = f"{method} ({'; '.join(differences)})" if differences else method
            groups[env][label].append(run)
    return groups
