"""
The process that does one job, seen from the sweep and from inside.

A worker saves and ends when its standard input closes. The sweep closes it to stop the job, and the system closes it if the
sweep is killed. A signal could do neither everywhere: Windows turns SIGTERM from another process into a hard kill.
submitit's local executor cannot take its place, as it kills a job one second after Ctrl-C, and has no queue.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

import torch as th

from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.sweeps.job import Job
from sb3_visgen.storage.files import sole_writer
from sb3_visgen.storage.signals import exit_on_sigterm

# By default glibc returns each freed feature map to the system, and page faults then take much of an update.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31)}
# How long to wait for the worker of a killed sweep, which may still be saving
_PATIENCE_SECONDS = 30
# Exit statuses: another process has the job, or the job has failed and its manifest says why.
_BUSY, _FAILED = 75, 76


class Worker:
    """
    Starts the process, whose output goes to the job's log.

    :param gpu: The only one that it sees, as ``CUDA_VISIBLE_DEVICES`` names it
    """

    def __init__(self, job: Job, gpu: str | None = None) -> None:
        self.job, self.gpu, self.stopped = job, gpu, False
        environment = {**_KEEP_MEMORY, **os.environ, "OMP_NUM_THREADS": str(job.threads), "PYTHONUNBUFFERED": "1"}
        if gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = gpu
        command = [sys.executable, "-m", "sb3_visgen.cli.worker"]
        with open(job.log, "ab") as log:
            self.process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment)
        assert self.process.stdin is not None
        self._pipe = self.process.stdin
        pickle.dump(job, self._pipe)

    def stop(self) -> None:
        """Tell it to save and end."""
        self.stopped = True
        self._pipe.close()

    def wait(self) -> str | None:
        """Return None if the job is done, and otherwise the reason."""
        status = self.process.wait()
        self._pipe.close()
        if status == 0:
            return None
        if self.stopped:
            return "the sweep was stopped"
        if status == _BUSY:
            return "another sweep is running it"
        if status == _FAILED and (failure := Manifest.read(self.job.folder).failure):
            return failure
        return self.job.record_failure(f"status {status}" if status > 0 else signal.strsignal(-status) or f"signal {-status}")


def serve(run_command: Callable[[list[str]], None]) -> None:
    """Be a worker: read a job from the standard input, and do it with ``run_command``."""
    # The pipe moves out of the way of libraries and of further processes, which would block on it.
    pipe = os.fdopen(os.dup(0), "rb", buffering=0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    job: Job = pickle.load(pipe)
    told_to_stop = threading.Event()

    def stop_when_closed() -> None:
        pipe.read()
        told_to_stop.set()
        signal.raise_signal(signal.SIGTERM)

    def run_unless_stopped(arguments: list[str]) -> None:
        if told_to_stop.is_set():  # The command before has taken the signal, but was about to finish.
            sys.exit(128 + signal.SIGTERM)
        gc.collect()  # Its model may hold a replay buffer.
        th.set_num_threads(job.threads)  # Its flags may have chosen another number.
        run_command(arguments)

    # These reach the sweep too, which then closes the pipe. A second signal could cut the saving short.
    for name in ("SIGINT", "SIGUSR2"):
        with suppress(AttributeError):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    with exit_on_sigterm(), ExitStack() as stack:
        threading.Thread(target=stop_when_closed, daemon=True).start()
        try:
            stack.enter_context(sole_writer(job.folder, _PATIENCE_SECONDS))
        except FileExistsError:
            sys.exit(_BUSY)
        if not job.run(run_unless_stopped):
            sys.exit(_FAILED)
