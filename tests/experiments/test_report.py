"""What `report` counts as a seed, what it reads, and what it leaves alone."""

import csv
import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from matplotlib.figure import Figure
from stable_baselines3 import PPO

from sb3_visgen.evaluation import GeneralizationResult, SplitResult
from sb3_visgen.evaluation.chart import draw_bars
from sb3_visgen.experiments.evaluating import evaluation
from sb3_visgen.experiments.report import page
from sb3_visgen.experiments.report.figures import mean_scores
from sb3_visgen.experiments.report.runs import EvaluatedRun
from sb3_visgen.experiments.runs.agents import Agent
from tests.support.commands import run

pytestmark = pytest.mark.slow
ENV, NAME = "VisGen/CollectContinuous-v0", "VisGen-CollectContinuous-v0"
(STORED,) = (Path(__file__).parents[1] / "fixtures" / "v1" / "runs").glob("*/*/seed0/ppo/*_1")


@pytest.fixture
def add_run(tmp_path):
    def add(name, seed, robustify=None, **args):
        folder = shutil.copytree(STORED, tmp_path / name)
        (folder / NAME / "args.yml").write_text(yaml.dump(Agent.find(folder).args | {"seed": seed} | args))
        if robustify:
            (folder / "robustify.json").write_text(json.dumps({"format": 1, "seed": seed, **robustify}))
        return folder

    return add


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """Report without charts, and return the runs of each row."""
    monkeypatch.setattr(page, "chart", lambda methods: b"")

    def report(folder=tmp_path):
        run("report", folder, "--no-eval")
        found = defaultdict(list)
        for row in csv.DictReader((folder / "report.csv").read_text().splitlines()):
            if row["split"] == "train":
                found[row["method"]].append(row["run"])
        return found

    return report


def test_copies_with_other_settings_get_their_own_row(add_run, rows):
    for name, seed, steps in [("a", 0, 10), ("b", 1, 10), ("c", 2, 5000)]:
        add_run(name, seed, {"gradient_steps": steps, "batch_size": 64})
    assert rows() == {"ppo_tiny+robustify (gradient_steps=10)": ["a", "b"], "ppo_tiny+robustify (gradient_steps=5000)": ["c"]}


def test_fine_tuned_runs_pool_with_each_other_only(add_run, rows):
    for seed in (0, 1):
        add_run(f"tuned{seed}", 0, trained_agent=str(add_run(f"fresh{seed}", seed) / f"{NAME}.zip"))
    tuned = f"ppo_tiny (fine-tuned from ppo_tiny on {ENV} at 64 steps)"
    assert rows() == {"ppo_tiny": ["fresh0", "fresh1"], tuned: ["tuned0", "tuned1"]}


def test_runs_that_trained_on_other_envs_do_not_pool(add_run, rows):
    add_run("a", 0)
    add_run("b", 1, env_kwargs={"image_size": 24, "split": "color_hard"})
    assert rows() == {"ppo_tiny": ["a"], "ppo_tiny (trained with image_size=24, split=color_hard)": ["b"]}


def test_a_seed_counts_once_and_so_does_a_result(add_run, rows, capsys):
    first, _, again = add_run("first", 0), add_run("other", 1), add_run("again", 0)
    (again / "generalization.json").touch()
    shutil.copy(first / "generalization.json", first / "generalization (1).json")
    (again / "generalization_notes.json").write_text("{}")
    assert rows() == {"ppo_tiny": ["again", "other"]}
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {f"first/generalization{copy}.json again/generalization.json" for copy in ("", " (1)")} <= set(lines)
    assert any(line.startswith("again/generalization_notes.json broken") for line in lines)


def test_a_linked_run_is_read(add_run, rows, tmp_path):
    (tmp_path / "chosen").mkdir()
    (tmp_path / "chosen" / "link").symlink_to(add_run("elsewhere/run", 0).parent)
    assert rows(tmp_path / "chosen") == {"ppo_tiny": ["link/run"]}


def test_model_files_get_a_row_each(rows, tmp_path, capsys):
    for name in ("before", "after"):
        shutil.copy(STORED / f"{NAME}.zip", tmp_path / f"{name}.zip")
        run("eval", tmp_path / f"{name}.zip", "--env", ENV, "--env-kwargs", "image_size:24", "--episodes", 1, "--no-video")
    shutil.copy(STORED / "0.monitor.csv", tmp_path)
    assert rows() == {"before": ["before_eval"], "after": ["after_eval"]} and "unfinished" not in capsys.readouterr().out
    assert rows(tmp_path / "after_eval") == {"after": ["."]}
    (tmp_path / "after.zip").write_bytes(b"trained again")
    assert rows() == {"before": ["before_eval"]} and "stale" in capsys.readouterr().out


@pytest.mark.parametrize("is_retrained", [True, False])
def test_analyses_are_shown_only_with_their_own_result(is_retrained, rows, tmp_path, monkeypatch):
    def report_has_analyses(*arguments):
        run("eval", tmp_path / "agent.zip", "--env", ENV, "--episodes", 1, "--no-video", *arguments)
        assert rows()["agent"] == ["agent_eval"]
        return ": analyses" in (tmp_path / "report.md").read_text()

    monkeypatch.setattr(evaluation, "analyse", lambda *args, **kwargs: ({"fgsm_return": 0.5}, Figure()))
    PPO("CnnPolicy", ENV, n_steps=64, seed=0).save(tmp_path / "agent.zip")
    assert report_has_analyses("--analyses") and report_has_analyses()
    if is_retrained:
        PPO("CnnPolicy", ENV, n_steps=64, seed=1).save(tmp_path / "agent.zip")
        assert not report_has_analyses()
    else:
        assert not report_has_analyses("--shifts", "blur", "--strengths", 1, "--analyses")


@pytest.mark.parametrize("suffix", [".html", ".tex", ".md", ".csv"])
def test_the_user_s_files_are_never_replaced(suffix, add_run, rows, tmp_path):
    add_run("a", 0)
    (tmp_path / "broken" / NAME).mkdir(parents=True)
    (tmp_path / "broken" / NAME / "args.yml").touch()
    assert rows() == rows()  # Its own files are.
    (theirs := tmp_path / f"paper{suffix}").write_text(text := "My paper\n" + (tmp_path / f"report{suffix}").read_text())
    with pytest.raises(SystemExit, match=f"would replace .*paper{suffix}, which"):
        run("report", tmp_path, "-o", tmp_path / "paper.html")
    assert theirs.read_text() == text and list(tmp_path.glob("paper*")) == [theirs]


def test_an_unwritable_page_is_found_before_evaluating(add_run, tmp_path):
    (result := add_run("a", 0) / "generalization.json").unlink()
    (tmp_path / "report.md").mkdir()
    with pytest.raises(SystemExit, match=r"Cannot write .*report\.md"):
        run("report", tmp_path)
    assert not result.exists()


@pytest.mark.parametrize("count", [10, 11, 30])
def test_each_method_has_its_own_colour(count):
    axes, result = Figure().subplots(), GeneralizationResult({"train": SplitResult([1.0], [1])})
    draw_bars(axes, mean_scores({f"method {index}": [EvaluatedRun(None, None, result)] for index in range(count)}))
    assert len({bar.get_facecolor() for bar in axes.patches}) == count
