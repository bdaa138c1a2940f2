"""A note in the comment of a zip archive, such as PyTorch's files are. It can be read without unpickling anything."""

import io
import zipfile
from pathlib import Path

_START = b"A robust copy by sb3_visgen, of "


def marked_as_copy(content: bytes, model_class: type) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(content), "a") as archive:
        archive.comment = _START + f"{model_class.__module__}:{model_class.__qualname__}".encode()
    return file.getvalue()


def marked_class(path: Path) -> str | None:
    """The class of the copy in a file, as ``module:name``, or None if the file is not marked as one."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        return archive.comment.removeprefix(_START).decode() if archive.comment.startswith(_START) else None
