"""The record that the commands keep in a folder: what it is, what has been done there, and which files are ours."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sb3_visgen.migrations.folders import manifest_fields
from sb3_visgen.storage.files import discard_drafts, sha256_of, sole_writer, write_text

# It holds JSON, under a suffix that a search for results does not match.
MANIFEST_FILE = "sb3_visgen.manifest"
CHECKPOINT_FILE = "checkpoint.zip"
# Beside a run that `robustify` made, with the settings of that call
ROBUSTIFY_FILE = "robustify.json"
_FORMAT = 1


def _zoo_env_name(folder: Path) -> str | None:
    """That of a run with no manifest, as plain rl-zoo writes it."""
    if files := sorted(folder.glob("*/args.yml")):
        return files[0].parent.name
    # A run that was killed early has episode logs, and an empty folder whose name starts its own.
    if any(folder.glob("*monitor.csv")):
        for child in folder.iterdir():
            if child.is_dir() and folder.name.startswith(f"{child.name}_"):
                return child.name
    return None


@dataclass
class Manifest:
    """
    A folder may be a run, a sweep's job with runs inside, or any other place to which a command has written.

    :param env_name: Of a run: the zoo's name for its env, after which its model and its folder of settings are named
    :param cpu_seconds: Of a run: the processor time that its training has taken
    :param job: Of a job: the settings that decide what it trains
    :param steps: Of a job: the options of each finished command, by the file that this wrote last
    :param failure: Of a job: why its last attempt failed
    :param doing: What is under way, or was when its process was stopped
    :param files: The results and reports that a command has written, with their digests
    """

    folder: Path
    env_name: str | None = None
    cpu_seconds: float = 0.0
    job: dict[str, Any] | None = None
    steps: dict[str, list[str]] = field(default_factory=dict)
    failure: str | None = None
    doing: str | None = None
    files: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """This writes nothing, and the folder need not exist."""
        path = folder / MANIFEST_FILE
        if not path.is_file():
            return cls(folder, _zoo_env_name(folder), **manifest_fields(folder))
        try:
            entries = json.loads(path.read_bytes())
            if (number := entries.pop("format")) > _FORMAT:
                raise ValueError(f"format {number} needs a newer sb3_visgen")
            return cls(folder, **entries)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"Cannot read {path} ({error}). If it is damaged, delete it.") from error

    @classmethod
    @contextmanager
    def editing(cls, folder: Path) -> Iterator["Manifest"]:
        """Yield the manifest, and save what the block changes. Other processes wait their turn, so keep the block short."""
        path = folder / MANIFEST_FILE
        with sole_writer(path, patience=60):
            manifest = cls.read(folder)
            yield manifest
            entries = {name: value for name, value in asdict(manifest).items() if value and name != "folder"}
            discard_drafts(path)
            write_text(path, json.dumps({"format": _FORMAT, **entries}, indent=1) + "\n")

    @property
    def model(self) -> Path:
        """A run's final model, which takes this name only when the run has finished."""
        return self.folder / f"{self.env_name}.zip"

    @property
    def checkpoint(self) -> Path:
        return self.folder / CHECKPOINT_FILE

    @property
    def settings_folder(self) -> Path:
        """Where the zoo saves a run's command line, config and statistics."""
        return self.folder / str(self.env_name)

    @property
    def has_settings(self) -> bool:
        """Whether it is a run that got as far as to save them."""
        return self.env_name is not None and (self.settings_folder / "args.yml").is_file()

    @property
    def is_finished(self) -> bool:
        return self.has_settings and self.model.is_file()

    @property
    def is_robust_copy(self) -> bool:
        return (self.folder / ROBUSTIFY_FILE).is_file()

    def owns(self, file: Path) -> bool:
        """Whether a command wrote this file of the folder, and nobody has changed it since."""
        return file.name in self.files and file.is_file() and sha256_of(file) == self.files[file.name]


def manifests_in(folder: Path) -> list[Manifest]:
    """Those of the folders directly inside this one, in the order of their names."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return [Manifest.read(child) for child in children if child.is_dir()]


def record_files(folder: Path, files: Iterable[Path]) -> None:
    """Note that a command has written these files of the folder, so that a later one may replace them."""
    digests = {file.name: sha256_of(file) for file in files}
    with Manifest.editing(folder) as manifest:
        manifest.files.update(digests)
