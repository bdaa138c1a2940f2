"""Find files, and write them whole or not at all."""

import glob
import hashlib
import os
import secrets
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

# Only a real write meets a quota. Past this size, the disk's own figure is trusted.
_MAX_TRIAL_BYTES = 2**25


def walk_files(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """All files under ``folder`` that are not hidden. Links are followed, and each folder is read once."""
    visited = set() if visited is None else visited
    visited.add(folder.resolve())
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if not path.is_dir():
            yield path
        elif not os.access(path, os.R_OK | os.X_OK):
            warnings.warn(f"Leaving out {path}, which you have no permission to read.", stacklevel=1)
        elif path.resolve() not in visited:
            yield from walk_files(path, visited)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A name beside ``path`` that no other writer has. It keeps the suffix, by which libraries choose a format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.draft{path.suffix}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_write(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` if the block succeeds."""
    with _draft_of(Path(path)) as draft:
        yield draft
        _flush(draft)
        draft.replace(path)


def check_writable(path: str | os.PathLike, n_bytes: int = 2**20) -> None:
    """Raise now what writing that much to the file ``path`` would raise after the work. An existing file is not touched."""
    path = Path(path)
    try:
        if path.is_dir():
            raise OSError("it is a folder")
        with _draft_of(path) as draft:
            if (free := shutil.disk_usage(path.parent).free) < n_bytes:
                raise OSError(f"the disk is full ({n_bytes / 1e6:,.1f} MB are needed, and {free / 1e6:,.1f} MB are free)")
            draft.write_bytes(bytes(min(n_bytes, _MAX_TRIAL_BYTES)))
            _flush(draft)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error}") from error


@contextmanager
def sole_writer(path: Path, patience: float = 0, advice: str = "Wait for it, or choose another path.") -> Iterator[None]:
    """
    Hold the right to write a file or a folder for the length of some work.

    :param patience: Seconds to wait for another process that holds it, before raising ``FileExistsError``
    :param advice: The end of that error's message
    """
    folder = path if path.is_dir() else path.parent
    lock_file = folder / f".{path.name}.lock"
    lock = FileLock(lock_file, timeout=patience)
    try:
        lock.acquire()
    except Timeout:
        raise FileExistsError(f"Another process is at work on {path}. {advice}") from None
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error}") from error
    try:
        yield
    finally:
        with suppress(PermissionError):  # Windows deletes no open file, but there the lock deletes its own.
            lock_file.unlink(missing_ok=True)
        lock.release()


def discard_drafts(path: Path) -> None:
    """Delete the drafts of a file that killed processes have left. No other process may be writing it."""
    token = "[0-9a-f]" * 8
    for draft in path.parent.glob(f".{glob.escape(path.stem)}.{token}.draft{glob.escape(path.suffix)}"):
        draft.unlink(missing_ok=True)


def sha256_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def write_text(path: str | os.PathLike, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8")
