"""Hear when the process is asked to end, so that its work can be saved."""

import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


def _silence_terminal() -> None:
    """After a hang-up, printing to the terminal, or to a pipe that ended with it, would raise before anything is saved."""
    with open(os.devnull, "wb") as nowhere:
        for descriptor in (1, 2):
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.dup2(nowhere.fileno(), descriptor)


@contextmanager
def on_stop_signal(handler: Callable[[int], None], *more: str) -> Iterator[None]:
    """
    Call ``handler`` with the number of the first signal that asks this process to end. Later ones cannot cut its work short.

    Those are SIGTERM, SIGHUP unless ``nohup`` has turned it off, Windows's Ctrl-Break, and any that ``more`` names.
    Only the main thread gets signals, so in another this does nothing.
    """
    received: list[int] = []

    def handle(number: int, frame: Any) -> None:
        if signal.Signals(number).name == "SIGHUP":
            _silence_terminal()
        received.append(number)
        if len(received) == 1:
            handler(number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    names = ("SIGTERM", "SIGHUP", "SIGBREAK", *more) if is_main_thread else ()
    with ExitStack() as stack:
        for name in names:
            number = getattr(signal, name, None)
            if number is None or (name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN):
                continue
            previous = signal.signal(number, handle)
            stack.callback(signal.signal, number, previous)
        yield


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Make SIGTERM, and the other signals of :func:`on_stop_signal`, raise ``SystemExit``, so that cleanup runs."""
    with on_stop_signal(lambda number: sys.exit(128 + number)):
        yield
