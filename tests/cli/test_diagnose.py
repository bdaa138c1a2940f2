"""The command that judges an agent on footage."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO

from sb3_visgen import drop_seen_frames
from sb3_visgen.cli.arguments import add_footage
from tests.cli.test_any_agent import QUICK, SAVERS
from tests.support.commands import run
from tests.support.models import NoiseEnv
from tests.support.recordings import frames, write_onnx, write_video

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

AGENTS = {f"{kind}.pt": save for kind, save in SAVERS.items()}
AGENTS |= {"graph.onnx": write_onnx, "model.zip": lambda path: PPO("CnnPolicy", NoiseEnv(), n_steps=64).save(path)}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("seen.npy", frames(100))
    write_video(tmp_path / "lab.mp4", frames(24, (48, 64, 3)))


def robust_file(name):
    AGENTS[name](Path(name))
    run("robustify", name, "--frames", "seen.npy", *QUICK)
    return next(path for path in Path().glob("[!.]*_robust.*"))


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.slow
def test_every_file_that_robustify_writes(name, capsys):
    run("diagnose", robust_file(name), "lab.mp4", "-o", "lab.html")
    assert "Of 24 observations" in capsys.readouterr().out and "With the front end" in Path("lab.html").read_text()


@pytest.mark.slow
def test_an_agent_without_its_frames(capsys):
    robust = th.load(robust_file("module.pt"), weights_only=False)
    drop_seen_frames(robust)
    th.save(robust, "shared.pt")
    with pytest.raises(SystemExit, match="--env or --seen"):
        run("diagnose", "shared.pt", "lab.mp4")
    for seen in (["--seen", "seen.npy"], ["--env", "tests.support.models:NoiseEnv"]):
        run("diagnose", "shared.pt", "lab.mp4", "--frame-skip", 2, *seen)
        assert "Of 12 observations" in capsys.readouterr().out


def test_footage_with_and_without_keys(capsys):
    add_footage(parser := argparse.ArgumentParser(), "footage")
    Path("light=low").mkdir()
    assert parser.parse_args(["lab.mp4", "light=low"]).footage == [Path("lab.mp4"), Path("light=low")]
    by_key = parser.parse_args(["front=a.mp4", "wrist=light=low", "front=b.mp4"]).footage
    assert by_key == {"front": [Path("a.mp4"), Path("b.mp4")], "wrist": [Path("light=low")]}
    for wrong, message in [(["front=a.mp4", "b.mp4"], "b.mp4 needs its key"), (["front="], "names no file")]:
        with pytest.raises(SystemExit):
            parser.parse_args(wrong)
        assert message in capsys.readouterr().err
