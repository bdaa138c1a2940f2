"""Put tables and figures on the page."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from sb3_visgen.evaluation.page import Block, Heading, Note, Picture, TableBlock, render_page
from sb3_visgen.evaluation.tables import Table, to_csv
from sb3_visgen.experiments.evaluating.result_files import ANALYSIS, RESULTS
from sb3_visgen.experiments.report import tables as make
from sb3_visgen.experiments.report.figures import chart, first_file
from sb3_visgen.experiments.report.grouping import group_runs, split_off_repeats
from sb3_visgen.experiments.report.outputs import check_outputs, write_outputs
from sb3_visgen.experiments.report.runs import EvaluatedRun, find_runs

_INTRODUCTION = (
    "Each cell is the mean over runs, with Student's 95% interval over runs where there are several. "
    '"train" is the seen split.'
)
_ANALYSES = (
    "In the figures below, it is better if the Grad-CAM maps stay on the same objects in every look, and if t-SNE puts the "
    "looks of one state together, and not each look in a cluster of its own."
)
_AGGREGATES = (
    "The mean of the middle half of all runs. The bootstrap resamples runs within each environment, and its 95% interval is "
    "widened where they are few. Compare rows only where they cover the same environments."
)


def write_report(root: Path, path: Path, evaluate: bool = True) -> tuple[list[Table], list[Path]]:
    """Write the page, its tables as Markdown and LaTeX, and each run's scores as CSV. Return the main tables and the files."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder.")
    check_outputs(path)
    runs, problems = find_runs(root, evaluate)
    runs, repeats = split_off_repeats(runs)
    groups = group_runs(runs)
    left_out = _left_out_tables(root, problems, repeats)

    blocks: list[Block] = [Note(_INTRODUCTION), *(TableBlock(table, is_warning=True) for table in left_out)]
    main_tables, tables = [], []
    for env, methods in groups.items():
        returns = make.return_table(env, methods)
        further = [make.success_table(env, methods), make.published_table(env, methods), make.analysis_table(env, methods)]
        env_tables = [returns, *(table for table in further if table.rows)]
        main_tables.append(returns)
        tables += env_tables
        blocks += _section(env, methods, env_tables)
    if aggregates := make.iqm_tables(groups):
        blocks += [Heading("Aggregates"), Note(_AGGREGATES), *map(TableBlock, aggregates)]
    tables += aggregates + left_out

    contents = {
        path: render_page(f"Generalization report: {root.resolve().name}", blocks),
        path.with_suffix(".md"): "\n".join(table.to_markdown() for table in tables),
        path.with_suffix(".tex"): "\n".join(table.to_latex() for table in tables),
        path.with_suffix(".csv"): to_csv(_score_rows(root, groups)),
    }
    write_outputs(contents)
    return main_tables + left_out, list(contents)


def _left_out_tables(root: Path, problems: Iterable[Iterable[str]], repeats: Iterable[Iterable[EvaluatedRun]]) -> list[Table]:
    twice = [[run.file.relative_to(root).as_posix() for run in pair] for pair in repeats]
    tables = [
        Table(["run", "state"], [list(problem) for problem in problems], "Runs without results"),
        Table(["result", "has the same settings and seed as"], sorted(twice), "Left out"),
    ]
    return [table for table in tables if table.rows]


def _section(env: str, methods: make.Methods, tables: list[Table]) -> list[Block]:
    all_runs = [run for runs in methods.values() for run in runs]
    blocks: list[Block] = [Heading(env)]
    if frames := first_file(all_runs, f"{RESULTS}.png"):
        blocks.append(Picture(frames.read_bytes(), "One frame of each split"))
    data_sources = {run.setup["data"] for run in all_runs} - {""}
    blocks += [Note(f"Data: {source}") for source in sorted(data_sources)]
    blocks.append(Picture(chart(methods), "Returns by split and method, and learning curves"))
    blocks += [TableBlock(table) for table in tables]
    if any(run.analysis for run in all_runs):
        blocks.append(Note(_ANALYSES))
    for label, runs in methods.items():
        if figure := first_file([run for run in runs if run.analysis], f"{ANALYSIS}.png"):
            description = "Grad-CAM maps, t-SNE and Monte Carlo returns"
            blocks.append(Picture(figure.read_bytes(), description, caption=f"{label}: analyses of the first run"))
    return blocks


def _score_rows(root: Path, groups: Mapping[str, make.Methods]) -> Iterator[list[object]]:
    """The header, and then a row for each split of each run."""
    yield ["env", "method", "seed", "steps", "split", "episodes", "return", "success_rate", "data", "run"]
    for env, methods in groups.items():
        for label, runs in methods.items():
            for run in runs:
                about_run = [env, label, run.seed, run.result.settings.get("timesteps")]
                folder = run.folder.relative_to(root).as_posix()
                for name, split in run.result.items():
                    yield [*about_run, name, len(split.returns), split.mean, split.success_rate, split.data_source, folder]
