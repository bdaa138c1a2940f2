"""Run the jobs of a sweep on Slurm."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_visgen.experiments.sweeps.job import Job
from sb3_visgen.experiments.sweeps.workers import Worker
from sb3_visgen.storage.signals import on_stop_signal


def _scontrol(*command: str) -> subprocess.CompletedProcess:
    return subprocess.run(["scontrol", *command, os.environ["SLURM_JOB_ID"]], capture_output=True, text=True, check=False)


def _job_state() -> dict[str, str]:
    while (answer := _scontrol("show", "job")).returncode < 0:  # Slurm's signals reach every process of the job.
        pass
    return dict(re.findall(r"(\w+)=(\S*)", answer.stdout))


def _is_queued_again(state: dict[str, str]) -> bool:
    return int(state.get("Restarts", 0)) > int(os.environ.get("SLURM_RESTART_COUNT", 0))


class _Task:
    """
    A job that saves and is queued again when Slurm takes its node.

    Slurm announces a time limit with SIGUSR2, on which submitit calls :meth:`checkpoint`. Unless the cluster sets
    ``send_user_signal``, it announces a preemption with SIGTERM alone, which submitit ignores and ``scancel`` sends too.
    """

    def __init__(self, job: Job) -> None:
        self.job = job

    def __call__(self) -> str | None:
        self._worker = Worker(self.job)
        with on_stop_signal(self._on_sigterm):
            failure = self._worker.wait()
            if self._worker.stopped and self._requeue_if_preempted(saved=True):
                sys.exit(128 + signal.SIGTERM)  # A result would tell the sweep that the job is over.
        return failure

    def _on_sigterm(self, number: int) -> None:
        self._worker.stop()
        self._requeue_if_preempted(saved=False)

    def _requeue_if_preempted(self, saved: bool) -> bool:
        """Return whether the job is in the queue again, be it by Slurm's own doing."""
        state = _job_state()
        # A job that still runs is in its grace time, which a requeue would end. Any other may be killed before it has saved.
        is_due = saved or state.get("JobState") != "RUNNING"
        if is_due and state.get("PreemptTime", "None") != "None" and not _is_queued_again(state):
            _scontrol("requeue")
            state = _job_state()
        return _is_queued_again(state)

    def checkpoint(self) -> Any:
        """submitit calls this in a signal handler, and queues the result."""
        from submitit.helpers import DelayedSubmission

        self._worker.stop()
        with suppress(ChildProcessError):
            os.waitpid(self._worker.process.pid, 0)  # The signal has interrupted the process's own `wait`.
        if _is_queued_again(_job_state()):
            sys.exit(128 + signal.SIGTERM)
        return DelayedSubmission(_Task(self.job))


def _minutes(time: float | str) -> int:
    """submitit counts in minutes. Slurm also writes M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not isinstance(time, str):
        return int(time)
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        raise ValueError(f"Slurm's `time` must be minutes, or such as 12:00:00 or 2-00:00:00, got {time!r}.")
    if "-" in time:
        units = [1440, 60, 1]
    elif time.count(":") == 2:
        units = [60, 1]
    else:
        units = [1]
    return sum(unit * int(part) for unit, part in zip(units, re.split("[-:]", time), strict=False))


def run_on_slurm(jobs: list[Job], folder: Path, parameters: dict[str, Any], report: Callable[[Job, str | None], None]) -> None:
    """Submit the jobs as one array, and wait for them. They go on if this process ends."""
    try:
        import submitit
    except ImportError as error:
        raise ImportError('--slurm needs submitit: pip install ".[slurm]" in the repository.') from error
    if shutil.which("sbatch") is None:
        raise FileNotFoundError("--slurm needs Slurm's `sbatch` on the PATH.")
    executor = submitit.SlurmExecutor(folder / ".slurm", max_num_timeout=20)
    minutes = _minutes(parameters.get("time", 24 * 60))
    # A sixth of the time, up to a quarter of an hour: submitit's 90 s do not save a large replay on a shared disk.
    defaults = {"job_name": "sb3-visgen", "cpus_per_task": jobs[0].threads, "signal_delay_s": min(max(10 * minutes, 90), 900)}
    executor.update_parameters(**defaults | parameters | {"time": minutes})
    try:
        array = executor.submit_array([_Task(job) for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"Slurm refused the jobs: {str(error).strip()}") from error
    for job, submitted in zip(jobs, array, strict=True):
        try:
            report(job, submitted.result())
        except (submitit.core.utils.UncompletedJobError, submitit.core.utils.FailedJobError) as error:
            report(job, f"Slurm job {submitted.job_id} did not complete: {str(error).splitlines()[0]}")
