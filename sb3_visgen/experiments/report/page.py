"""Put tables and figures on the page."""

from pathlib import Path

import jinja2

from sb3_visgen.evaluation.display import data_url
from sb3_visgen.evaluation.tables import Table, to_csv
from sb3_visgen.experiments.evaluating.result_files import RESULTS
from sb3_visgen.experiments.report import tables as make
from sb3_visgen.experiments.report.figures import chart
from sb3_visgen.experiments.report.grouping import group_runs, split_off_repeats
from sb3_visgen.experiments.report.outputs import COLUMNS, check_outputs, write_outputs
from sb3_visgen.experiments.report.runs import EvaluatedRun, find_runs


def _first_picture(runs: list[EvaluatedRun], name: str) -> str | None:
    return next((data_url(path.read_bytes()) for run in runs if (path := run.folder / name).is_file()), None)


def write_report(root: Path, path: Path, evaluate: bool = True) -> tuple[list[Table], list[Path]]:
    """Write the page, its tables as Markdown and LaTeX, and each run's scores as CSV. Return the main tables and the files."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder.")
    check_outputs(path)
    runs, problems = find_runs(root, evaluate)
    runs, repeats = split_off_repeats(runs)
    groups = group_runs(runs)
    sections, tables, summary = [], [], []
    rows: list[list[object]] = [[*COLUMNS]]
    for env, methods in groups.items():
        own = [
            build(env, methods) for build in (make.return_table, make.success_table, make.published_table, make.analysis_table)
        ]
        summary.append(own[0])
        tables += (own := [table for table in own if table.rows])
        members = [run for runs in methods.values() for run in runs]
        figures = {
            label: _first_picture([run for run in runs if run.analysis], "analysis.png") for label, runs in methods.items()
        }
        sections.append(
            {
                "env": env,
                "frames": _first_picture(members, f"{RESULTS}.png"),
                "chart": data_url(chart(methods)),
                "tables": own,
                "data": sorted({run.setup["data"] for run in members} - {""}),
                "figures": {label: figure for label, figure in figures.items() if figure},
            }
        )
        for label, runs in methods.items():
            for run in runs:
                start = [env, label, run.seed, run.result.settings.get("timesteps")]
                name = run.folder.relative_to(root).as_posix()
                rows += [
                    [*start, key, len(s.returns), s.mean, s.success_rate, s.data_source, name] for key, s in run.result.items()
                ]
    aggregates = make.iqm_tables(groups)
    twice = [[run.file.relative_to(root).as_posix() for run in pair] for pair in repeats]
    left_out = [
        Table(["run", "state"], [list(problem) for problem in problems], "Runs without results"),
        Table(["result", "has the same settings and seed as"], sorted(twice), "Left out"),
    ]
    left_out = [table for table in left_out if table.rows]
    tables += aggregates + left_out

    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    contents = {
        path: template.render(name=root.resolve().name, sections=sections, aggregates=aggregates, left_out=left_out),
        path.with_suffix(".md"): "\n".join(table.to_markdown() for table in tables),
        path.with_suffix(".tex"): "\n".join(table.to_latex() for table in tables),
        path.with_suffix(".csv"): to_csv(rows),
    }
    write_outputs(contents)
    return summary + left_out, list(contents)
