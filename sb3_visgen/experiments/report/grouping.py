"""Decide which runs are seeds of one experiment."""

from collections import defaultdict

from sb3_visgen.experiments.report.runs import Run


def _method(run: Run) -> str:
    result, method = run.result, run.name or run.agent.method
    if samples := result.settings.get("mc_samples"):
        method += f" + MC({samples})"
    if result.settings.get("shifts"):
        method += " (shifts)"
    for name in result:
        if name not in (result.seen, *result.unseen):
            method += f" (saw {name})"
    return method


def _precedence(run: Run) -> tuple[int, int, int]:
    """The result with the most episodes counts. A copy of a file has the longer name. Of two runs, the later one counts."""
    n_episodes = sum(len(split.returns) for split in run.result.values())
    return -n_episodes, len(run.file.name), -run.file.stat().st_mtime_ns


def split_off_repeats(runs: list[Run]) -> tuple[list[Run], list[tuple[Run, Run]]]:
    """One result for each seed of each experiment, and each other one with the result that stands for it."""
    kept: dict[str, Run] = {}
    repeats = []
    for run in sorted(runs, key=_precedence):
        seed = run.folder if run.name or run.seed is None else (run.seed, run.agent.args.get("trained_agent"))
        key = repr((run.env, _method(run), sorted(run.setup.items()), seed))
        if key in kept:
            repeats.append((run, kept[key]))
        else:
            kept[key] = run
    return sorted(kept.values(), key=lambda run: run.file), repeats


def group_runs(runs: list[Run]) -> dict[str, dict[str, list[Run]]]:
    """Runs by env and label. Runs of one method that differ in more than the seed get labels that say how."""
    by_method: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        by_method[run.env, _method(run)].append(run)
    groups: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for (env, method), members in sorted(by_method.items()):
        keys = dict.fromkeys(key for run in members for key in run.setup)
        values = {key: list(dict.fromkeys(run.setup.get(key) for run in members)) for key in keys}
        for run in members:
            setup = run.setup | {"config": f"settings {values['config'].index(run.setup['config']) + 1}"}
            differences = [text for key, text in setup.items() if text and len(values[key]) > 1]
            groups[env][method + (f" ({'; '.join(differences)})" if differences else "")].append(run)
    return groups
