"""Tell the files that our commands wrote from the user's, and make room for new ones without losing either."""

import hashlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path

from sb3_visgen.storage.files import write_text

# What the name of a file gains when it is set aside, before a number
EARLIER = "_earlier"
_RECORD = ".written_files"


def sha256_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _read_record(folder: Path) -> dict[str, str]:
    try:
        return json.loads((folder / _RECORD).read_bytes())["sha256"]
    except (FileNotFoundError, ValueError, KeyError):  # Then nothing can be shown to be ours.
        return {}


def own_files(folder: Path) -> list[Path]:
    """Those that a command has recorded there, and that nobody has changed since."""
    recorded = {folder / name: digest for name, digest in _read_record(folder).items()}
    return [file for file, digest in recorded.items() if file.is_file() and sha256_of(file) == digest]


def record_as_own(file: Path) -> None:
    digests = _read_record(file.parent) | {file.name: sha256_of(file)}
    write_text(file.with_name(_RECORD), json.dumps({"format": 1, "sha256": digests}, indent=1) + "\n")


def set_aside(files: Iterable[Path]) -> None:
    """Rename those that exist, all with the same number, and say so."""
    present = [file for file in dict.fromkeys(files) if file.is_file()]
    for number in itertools.count(1):
        places = [file.with_stem(f"{file.stem}{EARLIER}{number}") for file in present]
        if not any(place.exists() for place in places):
            break
    for file, place in zip(present, places, strict=True):
        file.rename(place)
        print(f"Kept the earlier {file.name} as {place}")


def make_room(files: Iterable[Path]) -> None:
    """Set aside those that are not ours to replace."""
    set_aside(file for file in files if file not in own_files(file.parent))
