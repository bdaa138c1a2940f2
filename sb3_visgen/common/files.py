"""Write files whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.stem}.draft{path.suffix}")


@contextmanager
def atomic_write(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path)
    try:
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path, n_bytes: int) -> None:
    """Raise now what writing that much to ``path`` would raise after the work."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _draft_of(path).touch()
        _draft_of(path).unlink()
        if path.is_dir() or shutil.disk_usage(path.parent).free < n_bytes:
            raise OSError("it is a folder" if path.is_dir() else "the disk is full")
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error}") from error


def discard(path: Path) -> None:
    """Delete a file, and any draft of it that a killed process has left."""
    for file in (path, _draft_of(path)):
        file.unlink(missing_ok=True)


def write_text(path: str | os.PathLike, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text, encoding="utf-8")
