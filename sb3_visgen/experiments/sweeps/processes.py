"""The processes of a sweep."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

LOG_FILE = "log.txt"
_COMMAND_LOCK = ".command.lock"


def wait_for_orphans(folder: Path) -> None:
    """The command of a sweep that was killed may still be saving there."""
    with FileLock(folder / _COMMAND_LOCK):
        pass


def _hang_up(process: subprocess.Popen) -> None:
    assert process.stdin is not None
    process.stdin.close()


class Processes:
    """
    Runs this package's commands, from any thread, until it is told to stop them.

    :param gpus: Each command sees only one of these, the one that has the fewest commands
    """

    def __init__(self, gpus: Sequence[str] = ()) -> None:
        self.stopped = False
        self._gpus = gpus
        # With the GPU of each
        self._running: dict[subprocess.Popen, str | None] = {}
        self._lock = threading.RLock()

    def run(self, arguments: list[str], folder: Path, threads: int) -> int | None:
        """Return the exit status, or None if it is too late to start."""
        # By default glibc returns each freed feature map to the system, and page faults then take much of an update.
        keep_memory = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31)}
        environment = {**keep_memory, **os.environ, "OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
        with self._lock, open(folder / LOG_FILE, "ab") as file:
            if self.stopped:
                return None
            gpu = min(self._gpus, key=list(self._running.values()).count, default=None)
            if gpu is not None:
                environment["CUDA_VISIBLE_DEVICES"] = gpu
            command = [sys.executable, "-m", "sb3_visgen.cli.supervised", str(folder / _COMMAND_LOCK), *arguments]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file, env=environment)
            self._running[process] = gpu
        status = process.wait()
        with self._lock:
            del self._running[process]
            _hang_up(process)
        return status

    def stop(self) -> list[int]:
        """Tell the commands to save and end, and return the ids of their processes."""
        with self._lock:
            self.stopped = True
            for process in self._running:
                _hang_up(process)
            return [process.pid for process in self._running]
