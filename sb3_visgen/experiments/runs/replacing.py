"""Make room for new files without losing those that are in their way."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from sb3_visgen.experiments.runs.manifest import Manifest

# What the name of a file gains when it is set aside, before a number
SET_ASIDE = "_earlier"


def set_aside(files: Iterable[Path]) -> None:
    """Rename those that exist, all with the same number, and say so."""
    present = [file for file in dict.fromkeys(files) if file.is_file()]
    for number in itertools.count(1):
        places = [file.with_stem(f"{file.stem}{SET_ASIDE}{number}") for file in present]
        if not any(place.exists() for place in places):
            break
    for file, place in zip(present, places, strict=True):
        file.rename(place)
        print(f"Kept the earlier {file.name} as {place}")


def make_room(files: Iterable[Path]) -> None:
    """Set aside those that are not ours to replace."""
    set_aside(file for file in files if not Manifest.read(file.parent).owns(file))
