"""
Script: one command of a sweep, which saves and ends when its standard input closes.

The sweep closes it to stop the command, and the system closes it if the sweep is killed. A signal could do neither job
everywhere: Windows turns SIGTERM from another process into a hard kill.
"""

import os
import signal
import sys
import threading

from filelock import FileLock

from sb3_visgen.cli import main
from sb3_visgen.storage.signals import exit_on_sigterm


def _stop_when_closed(descriptor: int) -> None:
    os.read(descriptor, 1)
    signal.raise_signal(signal.SIGTERM)


def run(lock: str, arguments: list[str]) -> None:
    """Run a command while holding the file ``lock``, by which the next sweep knows that it is still saving."""
    # The pipe moves out of the way of libraries and of further processes, which would block on it.
    pipe = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    # These reach the sweep too, which then closes the pipe. As one signal, the second cannot interrupt the first's save.
    for name in {"SIGINT", "SIGUSR2"} & set(dir(signal)):
        signal.signal(getattr(signal, name), lambda number, frame: signal.raise_signal(signal.SIGTERM))
    with exit_on_sigterm():
        threading.Thread(target=_stop_when_closed, args=[pipe], daemon=True).start()
        with FileLock(lock):
            main(arguments)


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2:])
