"""The demo, as a user runs it."""

import re
import sys

import av
import numpy as np
import pytest
from PIL import Image

from sb3_visgen.cli import demo, sweep
from sb3_visgen.cli.demo.progress import Display
from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.training.configs import read_entry
from tests.support.commands import COLLECT, CONFIGS, run, run_workers_here

TINY = ["-n", 1, "--episodes", 2, "--no-analyses", "--eval-args=--no-video --splits color_hard"]
TINY += ["--train-args=-params n_envs:4 n_epochs:1", "--robustify-args=--gradient-steps 2 --n-states 20 --n-eval-episodes 0"]


def planned(folder, *arguments):
    return sweep.plan_jobs(demo._parse(["-f", str(folder), *arguments]))


@pytest.mark.slow
def test_the_demo_ends_with_a_picture_a_video_and_a_report(tmp_path, capsys, monkeypatch):
    run("demo", "-f", tmp_path, *TINY)
    output = capsys.readouterr().out
    assert len(output.splitlines()) < 30 and not re.search("[\r\x1b]", output)
    assert output.index("\ncolor_hard ") < output.index("Making a robust copy")
    before, after = (GeneralizationResult.load(file) for file in sorted(tmp_path.rglob("generalization.json")))
    assert re.search(rf"\ncolor_hard +{before['color_hard'].mean:.2f} \[.*?\] +{after['color_hard'].mean:.2f} \[", output)
    assert "ppo_short+robustify" in (tmp_path / "report.html").read_text()
    with av.open(tmp_path / "demo.mp4") as video:
        assert video.streams.video[0].frames > 100
    picture = np.asarray(Image.open(tmp_path / "demo.png"))
    assert picture.std() > 20

    run_workers_here(monkeypatch, lambda arguments: pytest.fail("Nothing is left to run."))
    run("demo", "-f", tmp_path, *TINY)
    assert capsys.readouterr().out.count("done earlier") == 2
    assert np.array_equal(Image.open(tmp_path / "demo.png"), picture)

    # With no robust copy to show, the picture is the chart of all methods in the folder.
    run("demo", "-f", tmp_path, *TINY, "--methods", demo._SHORT[0].removesuffix("+robustify"))
    assert "\nppo_short+robustify " in capsys.readouterr().out and Image.open(tmp_path / "demo.png").size == (800, 560)


def test_all_methods_share_a_folder_with_the_short_demo(tmp_path):
    (short,), jobs = planned(tmp_path), planned(tmp_path, "--all-methods", "--seeds", "3", "4")
    assert {job.config.stem for job in jobs} == {"ppo_baseline", "ppo_robust", "ppo_netrand", "ppo_cnsn"}
    assert [job.seed for job in jobs if job.robustify_args is not None] == [3, 4]
    assert short.folder.parent not in [job.folder.parent for job in jobs]
    assert read_entry(short.config, COLLECT) == CONFIGS["ppo_baseline"][COLLECT] | {"n_timesteps": 30_000}


def test_a_failed_run_ends_the_demo_with_its_reason(tmp_path, monkeypatch):
    run_workers_here(monkeypatch, lambda arguments: sys.exit("The disk is full"))
    with pytest.raises(SystemExit, match=r"The disk is full \(see .*log.txt\)\nRun the same command again"):
        run("demo", "-f", tmp_path)


@pytest.mark.parametrize("note, share", [("7500 steps, return 0.5", 0.25), ("robustifying, 60%", 0.6)])
def test_the_bar_follows_the_run(note, share, tmp_path):
    (job,), display = planned(tmp_path), Display(None)
    with display.showing("Training", [job]):
        assert not display._bars().rows
        for folder, doing in [(job.folder, "train"), (job.folder / "ppo" / "run_1", note)]:
            with Manifest.editing(folder) as manifest:
                manifest.doing = doing
        (bar,) = display._bars().columns[1].cells
    assert bar.completed / bar.total == share
