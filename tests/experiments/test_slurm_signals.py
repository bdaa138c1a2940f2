"""What a job does when Slurm stops it. `test_slurm.py` does the same on a real cluster."""

import signal
import threading
import time

import pytest

from sb3_visgen.experiments.sweeps.slurm import _Task
from sb3_visgen.experiments.sweeps.sweep import plan
from tests.support import fake_slurm
from tests.support.commands import COLLECT, run, write_config

PREEMPTED = "PreemptTime=2026-01-01T00:00:00"


@pytest.mark.parametrize(
    ("state", "events", "goes_on"),
    [
        (f"JobState=RUNNING Restarts=1 {PREEMPTED}", ["saved", "requeue"], True),  # It has a grace time.
        (f"JobState=COMPLETING Restarts=1 {PREEMPTED}", ["requeue", "saved"], True),  # The cluster cancels what it preempts.
        (f"JobState=COMPLETING Restarts=2 {PREEMPTED}", ["saved"], True),  # The cluster has queued it again.
        ("JobState=COMPLETING Restarts=1 PreemptTime=None", ["saved"], False),  # scancel
    ],
)
def test_sigterm_saves_and_only_a_preemption_requeues(state, events, goes_on, tmp_path, monkeypatch):
    class Worker:
        stopped = False

        def __init__(self, job):
            pass

        def stop(self):
            self.stopped = True

        def wait(self):
            signal.raise_signal(signal.SIGTERM)
            with open(tmp_path / "events", "a") as log:
                print("saved" if self.stopped else "trained on", file=log)
            return "the sweep was stopped"

    fake_slurm.install(tmp_path, monkeypatch, state)
    monkeypatch.setattr("sb3_visgen.experiments.sweeps.slurm.Worker", Worker)
    task, before = _Task(None), signal.signal(signal.SIGTERM, lambda *args: None)  # As submitit does
    try:
        result = task()
    except SystemExit:
        result = "none, so the sweep waits"
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (tmp_path / "events").read_text().split() == events
    assert result == ("none, so the sweep waits" if goes_on else "the sweep was stopped")


@pytest.mark.parametrize(
    ("parameters", "minutes", "seconds"),
    [
        ([], 1440, 900),
        (["time:30"], 30, 300),
        (["time:1:10:00"], 70, 700),
        (["time:2-03:00:00"], 3060, 900),
        (["signal_delay_s:2000"], 1440, 2000),
    ],
)
def test_the_warning_of_a_time_limit_leaves_time_to_save(parameters, minutes, seconds, tmp_path, monkeypatch, require):
    require("submitit")
    fake_slurm.install(tmp_path, monkeypatch)
    with pytest.raises(SystemExit, match="no cluster"):
        run("sweep", "--methods", "ppo_cnsn", "--envs", COLLECT, "-f", tmp_path, "--slurm", "partition:gpu", *parameters)
    lines = (tmp_path / "submitted.sh").read_text().splitlines()
    assert {f"#SBATCH --{line}" for line in (f"time={minutes}", f"signal=USR2@{seconds}", "partition=gpu")} <= set(lines)


@pytest.mark.slow
def test_the_warning_of_a_time_limit_waits_for_the_checkpoint_and_queues_the_same_job(tmp_path, monkeypatch, require):
    require("submitit")
    fake_slurm.install(tmp_path, monkeypatch, "JobState=RUNNING Restarts=1 PreemptTime=None")
    config = write_config(tmp_path / "ppo_long.yml", policy="MlpPolicy", n_timesteps=10**8)
    (job,) = plan(tmp_path / "runs", [str(config)], ["CartPole-v1"], [0], ())
    task, queued = _Task(job), []

    def warn_once_it_trains():
        deadline = time.monotonic() + 180
        while "return" not in job.progress() and time.monotonic() < deadline:
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR2)

    def as_submitit_does(number, frame):
        queued.append(task.checkpoint())
        raise SystemExit

    before = signal.signal(signal.SIGUSR2, as_submitit_does)
    threading.Thread(target=warn_once_it_trains, daemon=True).start()
    try:
        with pytest.raises(SystemExit):
            task()
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert queued[0].function.job == job and len(list(job.folder.rglob("checkpoint.zip"))) == 1
