"""The processes of a sweep."""

import os
import subprocess
import sys
import threading
from pathlib import Path


class Processes:
    """Runs this package's commands, from any thread, until it is told to stop them."""

    def __init__(self) -> None:
        self.stopped = False
        self._running: set[subprocess.Popen] = set()
        self._lock = threading.RLock()

    def run(self, arguments: list[str], log: Path, threads: int) -> int | None:
        """Return the exit status, or None if it is too late to start."""
        # By default glibc returns each freed feature map to the system, and page faults then take much of an update.
        keep_memory = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31)}
        environment = {**keep_memory, **os.environ, "OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
        with self._lock, open(log, "ab") as file:
            if self.stopped:
                return None
            command = [sys.executable, "-m", "sb3_visgen", *arguments]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment)
            self._running.add(process)
        status = process.wait()
        with self._lock:
            self._running.remove(process)
        return status

    def stop(self) -> list[int]:
        """Send SIGTERM, on which training saves and ends, and return the ids of the processes."""
        with self._lock:
            self.stopped = True
            for process in self._running:
                process.terminate()
            return [process.pid for process in self._running]
