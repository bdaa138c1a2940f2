"""What `eval` and `robustify` do with the files that are in their way."""

from pathlib import Path

import pytest
from stable_baselines3 import PPO

from sb3_visgen.distillation import env_frames
from sb3_visgen.evaluation import GeneralizationResult, SplitResult
from sb3_visgen.experiments.runs.manifest import MANIFEST_FILE
from tests.support.commands import run
from tests.support.models import SideEnv

AGENT = ["agent.zip", "--env", f"{__name__}:make_env"]
ROBUSTIFY = ["robustify", *AGENT, "--gradient-steps", 1, "--n-states", 4, "--augmentation", "inversion", "--batch-size", 2]
UNCHECKED = [*ROBUSTIFY, "--n-eval-episodes", 0]
HOOKS = []


def make_env():
    while HOOKS:
        HOOKS.pop()()
    return SideEnv()


@pytest.fixture(autouse=True)
def agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PPO("MlpPolicy", SideEnv(), policy_kwargs={"net_arch": []}, seed=0).save("agent")


def evaluate(episodes, *arguments, name="agent.zip"):
    run("eval", name, *AGENT[1:], "--strengths", 1, "--no-video", "--episodes", episodes, *arguments)


def episodes_by_file(folder="agent_eval"):
    return {file.stem: len(GeneralizationResult.load(file)["train"].returns) for file in Path(folder).glob("gen*.json")}


def test_a_result_replaces_only_one_that_it_covers(capsys):
    evaluate(2)
    evaluate(3)
    assert episodes_by_file() == {"generalization": 3}
    table = Path("agent_eval/generalization.csv").read_text()
    evaluate(1)
    assert "Kept the earlier generalization.json" in capsys.readouterr().out
    assert Path("agent_eval/generalization_earlier1.csv").read_text() == table
    run("report", ".")
    assert {line.split(",")[5] for line in Path("report.csv").read_text().splitlines()[1:]} == {"3"}
    evaluate(2, "--seed", 5)
    assert episodes_by_file() == {"generalization": 2, "generalization_earlier1": 3, "generalization_earlier2": 1}


def test_a_table_that_the_user_has_edited_is_kept():
    evaluate(1)
    Path("agent_eval/generalization.csv").write_text("my notes")
    evaluate(1)
    assert Path("agent_eval/generalization_earlier1.csv").read_text() == "my notes"


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_new_copy_sets_the_old_one_s_results_aside_and_leaves_the_user_s_files(is_recorded, capsys):
    run(*UNCHECKED)
    evaluate(1, name="agent_robust.zip")
    if not is_recorded:  # As version 0.1 left it
        Path("agent_robust_eval", MANIFEST_FILE).unlink()
    mine = [Path("agent_robust_eval", name) for name in ("analysis.ipynb", "generalization_notes.md", "generalization.pdf")]
    for file in mine:
        file.write_text("my work")
    run(*UNCHECKED, "--overwrite", "--seed", 1)
    assert episodes_by_file("agent_robust_eval") == {"generalization_earlier1": 1}
    assert all(file.read_text() == "my work" for file in mine)
    evaluate(1, name="agent_robust.zip")
    run("report", ".")
    assert "stale" not in capsys.readouterr().out


def test_overwrite_replaces_nothing_but_a_robust_copy():
    Path("other.zip").write_bytes(content := Path("agent.zip").read_bytes())
    with pytest.raises(SystemExit, match=r"other\.zip is no robust copy"):
        run(*UNCHECKED, "--overwrite", "-o", "other.zip")
    assert Path("other.zip").read_bytes() == content


def test_a_second_command_on_one_output_is_refused():
    def run_another():
        with pytest.raises(SystemExit, match=r"Another process is at work on agent_robust\.zip"):
            run(*UNCHECKED)

    HOOKS.append(run_another)
    run(*UNCHECKED)
    assert not HOOKS and sorted(file.name for file in Path().iterdir()) == ["agent.zip", "agent_robust.zip"]


def test_a_copy_that_is_far_worse_fails_the_command_and_takes_another_name(monkeypatch):
    def play(model, venv, n_episodes, seed):
        return SplitResult([0 if hasattr(model, "distilled_on") else 1] * n_episodes, [1] * n_episodes)

    monkeypatch.setattr(env_frames, "play_episodes", play)
    with pytest.raises(SystemExit, match=r"far worse.*It is in agent_robust_rejected1\.zip"):
        run(*ROBUSTIFY, "--n-eval-episodes", 4)
    assert sorted(file.name for file in Path().iterdir()) == ["agent.zip", "agent_robust_rejected1.zip"]
