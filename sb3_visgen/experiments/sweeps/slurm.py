"""Run the jobs of a sweep on Slurm."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_visgen.experiments.sweeps.job import Job
from sb3_visgen.experiments.sweeps.processes import Processes


class _Task:
    def __init__(self, job: Job) -> None:
        self.job = job

    def __call__(self) -> str | None:
        self._processes = Processes()
        return self.job.run(self._processes)

    def checkpoint(self) -> Any:
        """submitit calls this, in a signal handler, before a time limit or a preemption, and queues the result."""
        from submitit.helpers import DelayedSubmission

        for pid in self._processes.stop():
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
        return DelayedSubmission(_Task(self.job))


def run_on_slurm(jobs: list[Job], folder: Path, parameters: dict[str, Any], report: Callable[[Job, str | None], None]) -> None:
    """Submit the jobs as one array, and wait for them. They go on if this process ends."""
    try:
        import submitit
    except ImportError as error:
        raise ImportError('--slurm needs submitit: pip install ".[slurm]" in the repository.') from error
    if shutil.which("sbatch") is None:
        raise FileNotFoundError("--slurm needs Slurm's `sbatch` on the PATH.")
    executor = submitit.SlurmExecutor(folder / ".slurm", max_num_timeout=20)
    executor.update_parameters(**{"job_name": "sb3-visgen", "time": 24 * 60, "cpus_per_task": jobs[0].threads, **parameters})
    for job, submitted in zip(jobs, executor.submit_array([_Task(job) for job in jobs]), strict=True):
        try:
            report(job, submitted.result())
        except (submitit.core.utils.UncompletedJobError, submitit.core.utils.FailedJobError) as error:
            report(job, f"Slurm job {submitted.job_id} did not complete: {str(error).splitlines()[0]}")
