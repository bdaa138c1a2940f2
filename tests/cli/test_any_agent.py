"""The commands on recordings, and on agents other than SB3's algorithms."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch as th
from PIL import Image
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_visgen.robust import WithFrontEnd
from tests.support.commands import COLLECT, run, write_config
from tests.support.models import NoiseEnv
from tests.support.recordings import FixedLayers, Net, frames, write_onnx, write_video

pytestmark = [pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"), pytest.mark.slow]

QUICK = ["--gradient-steps", 4, "--batch-size", 8, "--n-states", 40, "--n-eval-episodes", 0]
FRAMES = frames()
SAVERS = {
    "module": lambda path: th.save(Net(), path),
    "torchscript": lambda path: th.jit.script(Net()).save(path),
    "policy": lambda path: DQN("CnnPolicy", NoiseEnv(), buffer_size=1).policy.save(path),
    "whole policy": lambda path: th.save(FixedLayers(NoiseEnv().observation_space, NoiseEnv().action_space, float), path),
}


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("frames.npy", FRAMES)


@pytest.mark.parametrize("kind", SAVERS)
def test_a_torch_file_is_robustified_shown_and_exported(kind):
    SAVERS[kind]("agent.pt")
    run("robustify", "agent.pt", "--frames", "frames.npy", *QUICK)
    video = write_video(Path("lab.mp4").resolve(), frames(3, (48, 64, 3)))
    run("robustify", "agent_robust.pt", "--frames", video, "--preview-repair", "repair.png")
    assert Image.open("repair.png").width > 4 * 128
    run("export", "agent_robust.pt", "-o", "shipped.pt")
    assert len(th.jit.load("shipped.pt")(th.tensor(FRAMES))[0]) == 24


def test_an_onnx_file_from_an_env(require):
    require("onnxscript")
    write_onnx(Path("agent.onnx"))
    run("robustify", "agent.onnx", "--env", "tests.support.models:NoiseEnv", *QUICK)
    run("export", "agent_robust.pt")
    (scores,) = require("onnxruntime").InferenceSession("agent_robust.onnx").run(None, {"pixels": FRAMES.astype(np.float32)})
    np.testing.assert_allclose(scores, th.load("agent_robust.pt", weights_only=False)(FRAMES.astype(np.float32))[0], atol=1e-4)


def test_agents_in_the_users_code(user_module):
    code = user_module(
        "from stable_baselines3 import PPO\nfrom tests.support.models import NoiseEnv\n"
        "model = PPO('CnnPolicy', NoiseEnv())\ndef act(images):\n    return images.mean((2, 3))\n"
    )
    run("robustify", f"{code.__file__}:act", "--frames", "frames.npy", *QUICK)
    robust = th.load("act_robust.pt", weights_only=False)
    assert isinstance(robust, WithFrontEnd) and robust(FRAMES).shape == (24, 3)
    run("robustify", f"{code.__name__}:model", "--frames", "frames.npy", *QUICK)
    assert isinstance(PPO.load("model_robust.zip").policy, ActorCriticPolicy)


def test_a_run_from_recordings(tmp_path):
    run("train", "--algo", "ppo", "--env", COLLECT, "-conf", write_config(tmp_path / "tiny.yml"), "--eval-freq", -1)
    (folder,) = Path("logs/ppo").iterdir()
    np.save("collect.npy", frames(shape=(48, 48, 3)))
    run("robustify", folder, "--frames", "collect.npy", "--preview", "preview.png")
    run("robustify", folder, "--frames", "collect.npy", *QUICK)
    assert Path("preview.png").is_file()
    assert json.loads(Path(f"{folder}_robust", "robustify.json").read_text())["frames"] == ["collect.npy"]

    np.save("lab.npy", frames(shape=(48, 48, 3), seed=1))
    general = {file: file.read_bytes() for file in Path(f"{folder}_robust").rglob("*.zip")}
    run("robustify", f"{folder}_robust", "--footage", "lab.npy", *QUICK)
    assert general and all(file.read_bytes() == content for file, content in general.items())
    assert json.loads(Path(f"{folder}_robust_robust", "robustify.json").read_text())["footage"] == ["lab.npy"]


def test_a_preview_takes_no_footage(capsys):
    with pytest.raises(SystemExit):
        run("robustify", "agent.pt", "--frames", "frames.npy", "--footage", "frames.npy", "--preview", "preview.png")
    assert "pass it as --frames" in capsys.readouterr().err


def test_only_an_earlier_copy_is_replaced_and_a_plain_module_needs_an_example():
    for name in ("agent.pt", "other.pt"):
        th.save(Net(), name)
    command = ["robustify", "agent.pt", "--frames", "frames.npy", "--no-front-end", *QUICK]
    run(*command)
    first = Path("agent_robust.pt").read_bytes()
    with pytest.raises(SystemExit, match="Pass --overwrite"):
        run(*command)
    run(*command, "--overwrite", "--seed", 1)
    assert Path("agent_robust.pt").read_bytes() != first
    with pytest.raises(SystemExit, match="no robust copy"):
        run(*command, "--overwrite", "-o", "other.pt")
    with pytest.raises(SystemExit, match="example"):
        run("export", "agent_robust.pt", "-o", "shipped.pt")
    run("export", "agent_robust.pt", "-o", "shipped.pt", "--example", "frames.npy")
    assert th.jit.load("shipped.pt")(th.tensor(FRAMES))[0].shape == (24, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["weights.pt", "--frames", "frames.npy"], "holds a OrderedDict, and no whole module"),
        (["missing.pt", "--frames", "frames.npy"], "missing.pt does not exist"),
        (["missing.py:act", "--frames", "frames.npy"], "missing.py does not exist"),
        (["agent.pt"], "with --env, or pass --frames"),
        (["agent.pt", "--frames", "episodes"], "no file or folder episodes"),
        (["agent.pt", "--frames", "frames.npy", "-o", "robust.onnx"], "must end in .pt"),
        (["agent.pt", "--frames", "frames.npy", "--preview-repair", "repair.png"], "has no front end"),
    ],
)
def test_slips_are_named(arguments, message):
    th.save(Net(), "agent.pt")
    th.save(Net().state_dict(), "weights.pt")
    with pytest.raises(SystemExit, match=message):
        run("robustify", *arguments)
