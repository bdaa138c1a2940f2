"""The record of a folder: what it keeps, and what it makes of folders that have none."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from stable_baselines3 import PPO

from sb3_visgen import robustify
from sb3_visgen.experiments.runs import progress
from sb3_visgen.experiments.runs.manifest import MANIFEST_FILE, Manifest, record_files
from tests.support.models import Probe, SideEnv

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAME = "VisGen-CollectContinuous-v0"


def test_a_file_is_ours_until_it_is_edited(tmp_path):
    ours, theirs = tmp_path / "table.csv", tmp_path / "notes.csv"
    for file in (ours, theirs):
        file.write_text("1,2")
    record_files(tmp_path, [ours])
    manifest = Manifest.read(tmp_path)
    assert manifest.owns(ours) and not manifest.owns(theirs)
    ours.write_text("1,3")
    assert not manifest.owns(ours)


def test_writers_at_the_same_time_lose_nothing(tmp_path):
    def add_one(_):
        with Manifest.editing(tmp_path) as manifest:
            manifest.cpu_seconds += 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(200)))
    assert Manifest.read(tmp_path).cpu_seconds == 200 and [file.name for file in tmp_path.iterdir()] == [MANIFEST_FILE]


@pytest.mark.parametrize(("text", "cause"), [("{", "delete it"), ("[]", "delete it"), ('{"format": 2}', "needs a newer")])
def test_a_manifest_that_cannot_be_read_is_named_and_kept(text, cause, tmp_path):
    (tmp_path / MANIFEST_FILE).write_text(text)
    with pytest.raises(ValueError, match=f"Cannot read .*{MANIFEST_FILE}.*{cause}"):
        record_files(tmp_path, [])
    assert (tmp_path / MANIFEST_FILE).read_text() == text


def test_a_job_of_the_first_release_keeps_its_settings_steps_and_failure(tmp_path):
    (stored,) = (FIXTURES / "v1" / "runs").glob("*/*/seed0")
    folder = shutil.copytree(stored, tmp_path / "job")
    steps = {f"{NAME}_1/generalization.json": ["--episodes", "12"]}
    (folder / "steps.json").write_text(json.dumps({"format": 1, "arguments": steps}))
    (folder / "failure.txt").write_text("eval ended with status 1: no room\n")
    record_files(folder, [])
    job = Manifest.read(folder)
    assert (job.job["config"]["n_steps"], job.steps, job.failure) == (64, steps, "eval ended with status 1: no room")

    run = Manifest.read(folder / "ppo" / f"{NAME}_1")
    assert run.is_finished and not run.is_robust_copy and not (run.folder / MANIFEST_FILE).exists()
    assert "generalization.csv" in run.files and not run.owns(run.folder / "generalization.csv")


def test_the_user_s_files_with_our_old_names_mean_nothing(tmp_path):
    for name, text in [("job.json", '{"format": 1}'), ("generalization.json", "[1]"), ("report.md", "### My report\n")]:
        (tmp_path / name).write_text(text)
    assert Manifest.read(tmp_path) == Manifest(tmp_path)


def test_stored_manifests_say_what_they_did():
    job, run = (Manifest.read(FIXTURES / "manifest_v1" / name) for name in ("job", "run"))
    assert job.job["env"] == "VisGen/Collect-v0" and job.job["config"]["n_timesteps"] == 128
    assert job.steps["VisGen-Collect-v0_1/generalization.json"] == ["--episodes", "2", "--no-video"]
    assert (run.model.name, run.cpu_seconds) == ("VisGen-Collect-v0.zip", 0.13) and run.owns(run.folder / "generalization.csv")


def test_robustify_notes_how_far_it_has_come(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_NOTES", -1)
    notes, teacher = [], PPO("MlpPolicy", SideEnv(), n_steps=2, batch_size=2).learn(2)
    callbacks = [progress.RobustifyProgress(tmp_path, False), Probe(lambda _: notes.append(Manifest.read(tmp_path).doing))]
    robustify(teacher, SideEnv(), 4, augmentation="inversion", n_states=8, n_eval_episodes=0, callback=callbacks)
    assert notes == [f"robustifying, {share}%" for share in (25, 50, 75, 100)] and Manifest.read(tmp_path).doing is None
