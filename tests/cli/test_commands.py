"""eval, robustify, sweep and report, as a user runs them."""

import csv
import json
import re
import shutil

import av
import gymnasium as gym
import pytest
import yaml
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3

from sb3_visgen import DrQ, DrQv2, NetRandPPO, NetRandSAC
from sb3_visgen.evaluation import GeneralizationResult, SplitResult
from sb3_visgen.evaluation.tables import Table
from sb3_visgen.experiments.evaluating.evaluation import EvalOptions
from sb3_visgen.experiments.report import runs
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.sweeps.sweep import plan
from sb3_visgen.experiments.sweeps.workers import Worker
from tests.support.commands import COLLECT, run, write_config
from tests.support.models import NoiseEnv, same_weights

pytestmark = pytest.mark.slow
SHORT = ["--gradient-steps", "2", "--n-states", "20", "--n-eval-episodes", "0"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run with a wrapper, a stack, statistics and env arguments, all of which evaluation has to rebuild."""
    folder = tmp_path_factory.mktemp("logs")
    extras = dict(frame_stack=2, normalize={"norm_obs": False}, env_kwargs={"image_size": 40})
    extras |= dict(env_wrapper=[{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 6}}])
    extras |= dict(
        policy="sb3_visgen.policies.VisGenPolicy(randomization=True)", callback="sb3_visgen.NetworkRandomizationCallback"
    )
    run(
        "train",
        "-conf",
        write_config(folder / "ppo_mine.yml", **extras),
        "--env",
        COLLECT,
        "-f",
        folder,
        "--seed",
        0,
        "--eval-freq",
        -1,
    )
    path = folder / "ppo" / "VisGen-Collect-v0_1"
    run("eval", path, "--episodes", 4, "--analyses")
    return path


@pytest.fixture
def copy_run(trained, tmp_path):
    def copy(name, method="ppo_mine", env=COLLECT, returns=None):
        folder = shutil.copytree(trained, tmp_path / name)
        args = folder / "VisGen-Collect-v0" / "args.yml"
        args.write_text(
            yaml.dump(
                {**Agent.find(folder).args, "conf_file": f"{method}.yml", "env": env, "seed": len(list(tmp_path.iterdir()))}
            )
        )
        if returns:
            splits = {split: SplitResult([value], [1]) for split, value in returns.items()}
            settings = {"env": env, "timesteps": 128}
            GeneralizationResult(splits, settings).save(folder / "generalization.json")
            analyses = folder / "analysis.json"
            analyses.write_text(json.dumps(json.loads(analyses.read_text()) | {"settings": settings}))
        return folder

    return copy


def test_eval_of_a_run(trained):
    result = GeneralizationResult.load(trained / "generalization.json")
    assert len(result) == 4 and max(result["color_hard"].lengths) == 6 and result.settings["env_kwargs"] == {"image_size": 40}
    assert len((trained / "generalization.csv").read_text().splitlines()) == 5
    with av.open(str(trained / "generalization.mp4")) as video:
        frames = list(video.decode(video=0))
    assert len(frames) == 125 and frames[0].width > 3 * frames[0].height
    numbers = json.loads((trained / "analysis.json").read_text())
    assert 0 <= numbers["cycle_3way"] <= 1 and list(numbers["monte_carlo"]) == ["1", "3", "10", "30"]


def test_eval_and_robustify_of_a_stock_model_on_the_user_s_env(tmp_path, capsys):
    gym.register("Mine-v0", NoiseEnv)
    PPO("CnnPolicy", "Mine-v0").save(tmp_path / "my agent")
    with pytest.raises(SystemExit, match="--env"):
        run("eval", tmp_path / "my agent.zip")
    run("eval", tmp_path / "my agent", "--env", "Mine-v0", "--episodes", 2, "--strengths", 1, "--no-video")
    result = GeneralizationResult.load(tmp_path / "my agent_eval" / "generalization.json")
    assert (
        list(result) == ["train", "color_1", "lighting_1", "noise_1", "blur_1", "overlay_1", "objects_1", "bump_1"]
        and "blur_1" in capsys.readouterr().out
    )

    command = [
        "robustify",
        tmp_path / "my agent.zip",
        "--env",
        "Mine-v0",
        *SHORT,
        "--augmentation",
        "cutout",
        "overlay: {p: 0.5}",
    ]
    run(*command)
    assert not same_weights(*(PPO.load(tmp_path / name).policy for name in ("my agent", "my agent_robust")))
    with pytest.raises(SystemExit, match="--overwrite"):
        run(*command)
    with pytest.raises(SystemExit, match="is the original"):
        run(*command, "--overwrite", "-o", tmp_path / "my agent")


@pytest.mark.parametrize(
    "algo", [A2C, PPO, TRPO, MaskablePPO, RecurrentPPO, DQN, QRDQN, SAC, TD3, TQC, CrossQ, DrQ, DrQv2, NetRandPPO, NetRandSAC]
)
def test_a_model_file_tells_its_algorithm(algo, tmp_path):
    off_policy = algo not in (A2C, PPO, TRPO, MaskablePPO, RecurrentPPO, NetRandPPO)
    env = NoiseEnv(
        spaces.Box(0, 255, (1, 44, 44), "uint8"), None if algo in (MaskablePPO, DQN, QRDQN) else spaces.Box(-1, 1, (1,))
    )
    policy = "MlpLstmPolicy" if algo is RecurrentPPO else "CnnPolicy" if algo in (DrQ, DrQv2) else "MlpPolicy"
    model = algo(policy, env, policy_kwargs={"net_arch": [4]}, **{"buffer_size": 5} if off_policy else {})
    model.buffer_size = 10**12 if off_policy else None  # As if it were trained on a far larger machine
    model.save(tmp_path / "model", exclude=[] if off_policy else ["buffer_size"])
    assert type(Agent.find(tmp_path / "model.zip").load()) is algo


@pytest.mark.parametrize(("content", "message"), [(None, "does not exist"), ("text", "not a whole")])
def test_bad_model_files_are_named(content, message, tmp_path):
    if content:
        (tmp_path / "model.zip").write_text(content)
    with pytest.raises(SystemExit, match=f"model.zip .*{message}"):
        run("eval", tmp_path / "model.zip", "--env", COLLECT)


def test_report_numbers_and_published_figures(copy_run, tmp_path):
    for seed, (jumper, starpilot) in enumerate([(1, 2.5), (5.5, 33.25), (10, 64), (10, 64)]):
        copy_run(f"j{seed}", "ppo_cnsn", "VisGen/Procgen-jumper-v0", {"train": 10, "test": jumper})
        copy_run(f"s{seed}", "ppo_cnsn", "VisGen/Procgen-starpilot-v0", {"train": 64, "test": starpilot})
    run("report", tmp_path)
    tables = (tmp_path / "report.md").read_text().replace("\\", "")
    assert re.search(r"\| ppo_cnsn \| 4 \| 128 \| 10.0 \[10.0, 10.0\] \| 6.6 \[", tables)
    # Normalised, the runs are 0, 0, 0.5, 0.5, 1, 1, 1 and 1.
    assert re.search(r"\| ppo_cnsn \| 2 \| 1.00 \[1.00, 1.00\] \| 0.75 \[", tables)
    assert re.search(r"\| test \| 6.6 .* \| 6.7 ± 0.2 \| 128 steps.*25M steps", tables)
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/png") >= 6 and not re.search(r"(src|href)=\"(?!data:)", page)


def test_report_lists_broken_and_unfinished_runs_and_keeps_names_text(copy_run, tmp_path):
    name = "=cmd|<script>alert(1)<b>&_50%$x^{$#"
    good = copy_run(name, name)
    with open(next(good.glob("*monitor.csv")), "a") as log:
        log.write("0.5,")
    (copy_run("killed") / "VisGen-Collect-v0.zip").unlink()
    (copy_run("cut") / "VisGen-Collect-v0.zip").write_bytes(b"PK")
    (copy_run("garbled") / "generalization.json").write_text("{")
    (copy_run("fresh") / "generalization.json").unlink()
    run("report", tmp_path, "--no-eval")

    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    for folder, state in [("killed", "unfinished"), ("cut", "broken"), ("garbled", "broken"), ("fresh", "not evaluated")]:
        assert re.search(f">{folder}</td><td[^>]*>{state}", page)
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert {(row["method"], row["run"]) for row in rows} == {(f"'{name}", f"'{name}")}
    assert r"\textless{}b\textgreater{}\&\_50\%\$x\textasciicircum{}\{\$\#" in (tmp_path / "report.tex").read_text()


def test_markdown_cells_cannot_break_the_table():
    assert Table(["a"], [["x|y\n<b>"]], "t").to_markdown().splitlines()[-1] == r"| x\|y \<b\> |"


def test_report_keeps_budgets_variants_and_robust_copies_apart(copy_run, tmp_path, monkeypatch):
    first, longer = copy_run("first"), copy_run("longer")
    result = GeneralizationResult.load(longer / "generalization.json")
    result.settings["timesteps"] = 5000
    result.save(longer / "generalization.json")
    run("eval", first, "--episodes", 2, "--mc-samples", 2, "--no-video")
    run("robustify", first, *SHORT)
    monkeypatch.setattr(runs, "EvalOptions", lambda **kwargs: EvalOptions(episodes=2, video=False))
    run("report", tmp_path)  # It evaluates the robust copy itself.
    methods = {row["method"] for row in csv.DictReader((tmp_path / "report.csv").read_text().splitlines())}
    assert methods == {"ppo_mine (128 steps)", "ppo_mine (5,000 steps)", "ppo_mine + MC(2)", "ppo_mine+robustify"}


def test_robustify_draws_a_preview_and_takes_its_options(trained, tmp_path):
    run("robustify", trained, "--preview", tmp_path / "preview.png", "--against", "camera", "noise")
    assert [path.name for path in tmp_path.iterdir()] == ["preview.png"]
    run("robustify", trained, *SHORT, "--against", "lighting", "--front-end", "-o", tmp_path / "out" / "copy")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["copy.zip"]
    assert type(PPO.load(tmp_path / "out" / "copy").policy.features_extractor).__name__ == "FrontEndExtractor"
    with pytest.raises(SystemExit, match="Cannot write"):
        run("robustify", trained, "-o", tmp_path / "preview.png" / "copy")


def test_a_sweep_survives_a_failure_and_then_retries_only_that(tmp_path, capsys):
    good, bad = write_config(tmp_path / "ppo_good.yml"), write_config(tmp_path / "ppo_bad.yml", n_epoch=1)
    folder = tmp_path / "runs"
    command = [
        "sweep",
        "--methods",
        bad,
        good,
        "--envs",
        COLLECT,
        "--seeds",
        4,
        "-f",
        folder,
        "--episodes",
        2,
        "--no-analyses",
    ]
    command += ["--eval-args=--no-video"]
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        run(*command)
    assert "n_epoch" in capsys.readouterr().out
    run("report", folder)
    assert re.search("ppo_bad.*failed: train ended.*n_epoch", capsys.readouterr().out)

    (model,) = folder.glob("ppo_good/**/*.zip")
    written = model.stat().st_mtime_ns
    write_config(bad)
    run(*command)
    assert "1 are finished already" in capsys.readouterr().out and model.stat().st_mtime_ns == written
    assert not list(folder.rglob("*mc10*"))
    run("report", folder)
    assert "without results" not in capsys.readouterr().out
    assert {row["seed"] for row in csv.DictReader((folder / "report.csv").read_text().splitlines())} == {"4"}
    with pytest.raises(SystemExit, match="other settings"):
        run(*command, "-n", 256)


def test_a_sweep_adds_monte_carlo_inference_to_a_finished_run(trained, tmp_path):
    (job,) = plan(tmp_path, [f"{trained.parents[1]}/ppo_mine.yml+mc"], [COLLECT], [0], (), eval_args=("--episodes", "1"))
    shutil.copytree(trained, job.folder / "ppo" / trained.name)
    assert not job.finished and Worker(job).wait() is None and job.finished
    assert GeneralizationResult.load(job.trained_run / "generalization_mc10.json").settings["mc_samples"] == 10
