"""What `sweep` does about work that is there already, and the commands that its flags make."""

import argparse
import multiprocessing
import os
import re
import shlex
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from sb3_visgen.cli import sweep
from sb3_visgen.cli.arguments import add_env_kwargs
from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.sweeps.sweep import paper_sweeps, plan, run_locally
from sb3_visgen.experiments.sweeps.workers import Worker
from sb3_visgen.experiments.training.configs import read_entries
from tests.support.commands import run, run_workers_here, write_config

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
V1, ENV = ROOT / "tests" / "fixtures" / "v1", "VisGen/CollectContinuous-v0"
QUICK = "--gradient-steps 1 --n-states 10 --n-eval-episodes 0"


@pytest.fixture
def commands(monkeypatch):
    """Run a sweep's commands in this process, and list them."""
    seen = []

    def run_here(arguments):
        seen.append(arguments)
        run(*arguments)

    run_workers_here(monkeypatch, run_here)
    return seen


@pytest.fixture
def sweep_again(commands, tmp_path):
    """Sweep over a finished run and its robust copy, of 12 episodes each, and return the commands that this took."""
    shutil.copytree(V1 / "runs", tmp_path, dirs_exist_ok=True)

    def again(*arguments, method=""):
        commands.clear()
        names = ["--methods", f"{V1}/ppo_tiny.yml{method}", "--envs", ENV, "--seeds", 0]
        run("sweep", *names, "-f", tmp_path, "--no-analyses", "--eval-args=--no-video", *arguments)
        return [command[0] for command in commands]

    return again


@pytest.fixture
def jobs_of(monkeypatch, tmp_path):
    def planned(command):
        jobs = []

        def finish(todo, n_workers, report, *args):
            jobs.extend(todo)
            for job in todo:
                report(job, None)

        monkeypatch.setattr(sweep, "run_locally", finish)
        run("sweep", *shlex.split(command))
        return jobs

    monkeypatch.chdir(tmp_path)
    return planned


def test_other_evaluation_settings_evaluate_again(sweep_again, tmp_path):
    (path,) = tmp_path.rglob("*_1/generalization.json")
    assert sweep_again() == sweep_again("--episodes", 12) == []
    assert sweep_again("--episodes", 2) == ["eval"] and len(GeneralizationResult.load(path)["train"].returns) == 2
    assert sweep_again("--episodes", 2) == [] and GeneralizationResult.load(path).settings["deterministic"]
    assert sweep_again("--episodes", 2, "--stochastic") == ["eval"]
    assert not GeneralizationResult.load(path).settings["deterministic"]
    path.write_bytes(path.read_bytes()[:-50])
    assert sweep_again("--episodes", 2, "--stochastic") == ["eval"]


def test_a_robust_copy_with_other_settings_is_refused(sweep_again, tmp_path):
    shutil.rmtree(next(tmp_path.rglob("*_robust")))
    arguments = ["--episodes", 1, f"--robustify-args={QUICK}"]
    assert sweep_again(*arguments, method="+robustify") == ["eval", "robustify", "eval"]
    assert sweep_again(*arguments, method="+robustify") == []
    with pytest.raises(SystemExit, match="_robust was made with other settings"):
        sweep_again("--episodes", 2, f"--robustify-args={QUICK} --learning-rate 0.1", method="+robustify")


@pytest.mark.parametrize("folder", ["*_1", "*_1_robust"])
def test_a_truncated_model_is_not_finished(folder, sweep_again, tmp_path):
    (model,) = tmp_path.rglob(f"{folder}/*.zip")
    model.write_bytes(model.read_bytes()[:1000])
    with pytest.raises(SystemExit, match="is not a whole"):
        sweep_again(method="+robustify")


def test_a_changed_python_config_is_refused(jobs_of, tmp_path):
    text = "hyperparams = {'default': dict(policy='MlpPolicy', n_timesteps=%d, learning_rate=lambda left: left)}"
    command = "--methods ppo_mine.py --envs CartPole-v1 --seeds 0"
    (tmp_path / "ppo_mine.py").write_text(text % 10)
    (job,) = jobs_of(command)
    (job.folder / "ppo" / "run_1").mkdir(parents=True)
    (job.folder / "ppo" / "run_1" / "checkpoint.zip").touch()
    assert jobs_of(command) == [job]
    (tmp_path / "ppo_mine.py").write_text(text % 20)
    with pytest.raises(SystemExit, match="other settings"):
        jobs_of(command)


def long_config(folder):
    return write_config(folder / "ppo_long.yml", policy="MlpPolicy", n_timesteps=10**8)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def sweep_in_a_group_of_its_own(*arguments):
    os.setpgrp()
    run(*arguments)


@pytest.fixture
def training_sweep(tmp_path):
    """The process of a sweep whose one run has begun to learn, that of its worker, and its job."""
    arguments = ["sweep", "--methods", long_config(tmp_path), "--envs", "CartPole-v1", "--seeds", "0", "-f", tmp_path]
    (job,) = sweep.plan_jobs(sweep.parse(list(map(str, arguments[1:]))))
    process = multiprocessing.get_context("forkserver").Process(target=sweep_in_a_group_of_its_own, args=arguments)
    process.start()
    wait_until(lambda: job.log.is_file() and "n_updates" in job.log.read_text())
    (worker,) = psutil.Process(process.pid).children()
    yield process, worker, job
    process.kill()
    with suppress(psutil.NoSuchProcess):
        worker.kill()


def test_a_killed_sweep_s_run_saves_and_is_not_doubled(training_sweep):
    killed, _, job = training_sweep
    second = Worker(job)
    try:
        wait_until(lambda: psutil.Process(second.process.pid).cpu_percent(interval=1) < 5)  # It waits for the first.
        killed.kill()
        wait_until(lambda: "Resuming" in job.log.read_text())
    finally:
        second.stop()
        second.wait()
    log = job.log.read_text()
    assert log.index("SIGTERM: saved step") < log.index("Resuming") and len(list(job.folder.glob("ppo/*"))) == 1


def test_ctrl_c_in_the_terminal_saves_the_run_before_the_sweep_ends(training_sweep):
    process, worker, job = training_sweep
    wait_until(lambda: re.fullmatch(r"\d+ steps, return [\d.]+", job.progress()))
    os.killpg(process.pid, signal.SIGINT)
    process.join(60)
    (checkpoint,) = job.folder.rglob("checkpoint.zip")
    assert process.exitcode == 130 and not worker.is_running() and Manifest.read(job.folder).failure is None
    assert Manifest.read(checkpoint.parent).cpu_seconds > 0


def test_a_run_that_the_system_kills_fails_with_that_cause(training_sweep):
    process, worker, job = training_sweep
    worker.kill()
    process.join(60)
    assert process.exitcode == 1 and Manifest.read(job.folder).failure.startswith("train ended early: Killed")


def test_a_misspelt_flag_is_the_cause_of_the_failure(tmp_path):
    (job,) = plan(tmp_path, ["ppo_baseline"], ["CartPole-v1"], [0], (), train_args=("--devise", "cpu"))
    assert re.fullmatch("train ended early: .*unrecognized arguments: --devise cpu", Worker(job).wait())


def test_a_time_limit_saves_the_runs_and_the_same_command_goes_on(tmp_path, monkeypatch):
    def clock():  # Time passes only once the run has begun to learn.
        return 100.0 * any("n_updates" in log.read_text() for log in tmp_path.rglob("log.txt"))

    monkeypatch.setattr("sb3_visgen.experiments.sweeps.sweep.time", SimpleNamespace(monotonic=clock, sleep=time.sleep))
    config = long_config(tmp_path)
    with pytest.raises(SystemExit, match="time is up, and 2 of 2 runs are unfinished"):
        run("sweep", "--methods", config, "--envs", "CartPole-v1", "--seeds", 0, 1, "-j", 1, "-f", tmp_path, "--time-limit", 1)
    assert len(list(tmp_path.rglob("checkpoint.zip"))) == 1
    assert [Manifest.read(job).failure for job in tmp_path.glob("ppo_long/*/seed*")] == [None, None]


@pytest.mark.parametrize(
    ("flags", "n_jobs", "gpus"),
    [
        ("", 4, ["3", "5"]),
        ("-j 7", 7, ["3", "5"]),
        ("--train-args='--device cpu'", 32, []),
        ("--train-args=--device=cuda:1", 2, []),
    ],
)
def test_the_memory_of_the_gpus_limits_the_runs(flags, n_jobs, gpus, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: SimpleNamespace(total_memory=16e9))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: range(32))
    calls = []
    monkeypatch.setattr(sweep, "run_locally", lambda *args: calls.append(args) or sys.exit())
    with pytest.raises(SystemExit):
        run("sweep", "--methods", "ppo_baseline", "--envs", "CartPole-v1", "-f", tmp_path, *shlex.split(flags))
    assert (calls[0][1], calls[0][4]) == (n_jobs, gpus)


def test_each_job_gets_the_gpu_that_has_the_fewest(monkeypatch, tmp_path):
    given = []

    def start(command, env, **kwargs):
        """Three jobs overlap, and the fourth starts when the second has ended."""
        given.append(env["CUDA_VISIBLE_DEVICES"])
        is_second = len(given) == 2
        return Mock(poll=lambda: 0 if is_second or len(given) == 4 else None, wait=lambda: 0)

    jobs = plan(tmp_path, ["ppo_baseline"], ["CartPole-v1"], range(4), ())
    monkeypatch.setattr("subprocess.Popen", start)
    run_locally(jobs, 3, report=lambda job, failure: None, tick=print, gpus=["3", "5"])
    assert given == ["3", "5", "3", "5"]


def test_plain_flags_make_the_commands_of_the_nested_ones(jobs_of, tmp_path):
    (tmp_path / "it's data").mkdir()
    common = "--methods ppo_baseline --envs VisGen/Maze-v0 --seeds 0"
    (old,) = jobs_of(rf"""{common} --train-args="--env-kwargs split:\"'domain_randomization'\"" --eval-args=--stochastic""")
    assert jobs_of(f"{common} --env-kwargs split:domain_randomization --stochastic") == [old]
    assert jobs_of("lee_table3_maze --seeds 0 -f runs") == [old]
    (job,) = jobs_of(f"""{common} --data-dir "it's data" --eval-args='--env-kwargs=image_size:64 --no-video'""")
    add_env_kwargs(parser := argparse.ArgumentParser())
    assert parser.parse_known_args(job.eval_args)[0].env_kwargs == {"data_dir": f"{tmp_path}/it's data", "image_size": 64}
    with pytest.raises(SystemExit, match="2"):
        jobs_of(f"{common} --data-dir missing")


@pytest.mark.parametrize("name", paper_sweeps())
def test_each_table_of_the_papers_has_the_documented_runs(name, jobs_of, tmp_path):
    jobs = jobs_of(name)
    (row,) = (line for line in (ROOT / "docs" / "papers.md").read_text().splitlines() if line.startswith(f"| `{name}` |"))
    assert len(jobs) == int(row.split("|")[3]) and tmp_path / "runs" / name in jobs[0].folder.parents
    assert all(env in read_entries(config) for config, env in {(job.config, job.env) for job in jobs})
