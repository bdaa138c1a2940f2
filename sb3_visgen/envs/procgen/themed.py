"""Procgen pools with replaced art, each theme in a process of its own."""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from sb3_visgen.envs.procgen.pools import Steps

# Glob patterns under Procgen's asset folder, and the files that replace what they match.
Theme = dict[str, list[str]]


def _stop(process: subprocess.Popen, owner: int) -> None:
    if os.getpid() == owner and not (process.stdin and process.stdin.closed):
        process.communicate(pickle.dumps(None))


class _Server:
    """A running ``server.py``. It ends with its last pool."""

    def __init__(self, theme: Theme) -> None:
        # Not multiprocessing: the workers of SubprocVecEnv may not have such children. Its own session spares it Ctrl-C.
        command = [sys.executable, str(Path(__file__).with_name("server.py"))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._lock = threading.Lock()
        weakref.finalize(self, _stop, self._process, os.getpid())
        assert self._process.stdin is not None
        pickle.dump(theme, self._process.stdin)

    def call(self, *request: Any) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            with self._lock:
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
                return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError) as error:
            raise RuntimeError(f"The Procgen process ended with status {self._process.wait()}; see its output.") from error


_SERVERS: weakref.WeakValueDictionary[tuple[int, str], _Server] = weakref.WeakValueDictionary()
_KEEPERS: list[list[_Server]] = []


@contextmanager
def reuse_servers() -> Iterator[None]:
    """Let the processes that start in this block last until its end, for envs that are made again and again."""
    _KEEPERS.append([])
    try:
        yield
    finally:
        _KEEPERS.pop()


def _server_for(theme: Theme) -> _Server:
    """The one that this process has for the theme, or else a new one."""
    key = (os.getpid(), repr(theme))
    server = _SERVERS.get(key) or _Server(theme)
    _SERVERS[key] = server
    for keeper in _KEEPERS:
        keeper.append(server)
    return server


class ThemedPool:
    """
    A pool in which each game takes the next theme at every reset, beginning with one that its seed picks.

    Each theme plays its own sequence of levels, so several themes suit a single level only.
    """

    def __init__(
        self, game: str, mode: str, themes: list[Theme], options: dict[str, Any], actions: tuple[int, ...], repeat: int
    ) -> None:
        self._arguments = (game, mode, options, actions, repeat)
        self._themes = themes
        self._servers: dict[int, _Server] = {}
        self._started: set[int] = set()

    def start(self, seeds: list[int]) -> None:
        self._seeds = seeds
        self._theme_of = np.array(seeds) % len(self._themes)
        self._started.clear()

    def reset(self, index: int) -> tuple[np.ndarray, int]:
        theme = self._theme_of[index] = int(self._theme_of[index] + 1) % len(self._themes)
        if theme not in self._servers:
            self._servers[theme] = _server_for(self._themes[theme])
            self._call(theme, "open", *self._arguments)
        if theme not in self._started:
            self._call(theme, "start", self._seeds)
            self._started.add(theme)
        return self._call(theme, "reset", index)

    def step(self, actions: np.ndarray, indices: np.ndarray | None = None) -> Steps:
        assert indices is None, "A themed pool steps all its games."
        games = {theme: np.flatnonzero(self._theme_of == theme).astype(np.int32) for theme in set(self._theme_of.tolist())}
        steps = [self._call(theme, "step", actions[rows], rows) for theme, rows in games.items()]
        order = np.concatenate(list(games.values())).argsort()
        frames, rewards, terminated, truncated, completed = (np.concatenate(part)[order] for part in zip(*steps, strict=True))
        return frames, rewards.tolist(), terminated.tolist(), truncated.tolist(), completed.tolist()

    def close(self) -> None:
        for theme in self._servers:
            with suppress(RuntimeError):
                self._call(theme, "close")
        self._servers.clear()
        self._started.clear()

    def _call(self, theme: int, *request: Any) -> Any:
        return self._servers[theme].call(id(self), *request)
