"""The files of an evaluation: their names, and what becomes of earlier ones."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.runs.replacing import make_room, set_aside
from sb3_visgen.storage.settings import changed_settings

RESULTS, ANALYSIS = "generalization", "analysis"


class ResultFiles(NamedTuple):
    table: Path
    video: Path
    frames: Path
    episodes: Path
    analysis_figure: Path
    analysis_numbers: Path


def _read(file: Path) -> GeneralizationResult | None:
    """None unless it is a whole result of ``sb3-visgen eval``, which names its env."""
    try:
        result = GeneralizationResult.load(file)
    except (OSError, ValueError):
        return None
    return result if "env" in result.settings else None


def choose_files(folder: Path, mc_samples: int, has_shifts: bool, env_id: str, trained_on: str | None) -> ResultFiles:
    """Results of other kinds, and of other envs than the run's or the first one evaluated, get names of their own."""
    stem = RESULTS
    if mc_samples:
        stem += f"_mc{mc_samples}"
    if has_shifts:
        stem += "_shifts"
    first_env = trained_on
    if first_env is None and (earlier := _read(folder / f"{stem}.json")) is not None:
        first_env = earlier.settings["env"]
    if first_env not in (None, env_id):
        stem += "_" + re.sub(r"[/\\:]", "-", env_id)
    results = [folder / f"{stem}.{suffix}" for suffix in ("csv", "mp4", "png", "json")]
    analyses = [folder / f"{ANALYSIS}.{suffix}" for suffix in ("png", "json")]
    return ResultFiles(*results, *analyses)


def _covers(result: GeneralizationResult, earlier: GeneralizationResult) -> bool:
    """Whether it has played all the episodes of the earlier one, with the same model and settings."""
    as_stored = json.loads(json.dumps(result.settings, default=str))
    if changed_settings(earlier.settings, as_stored):
        return False
    return all(name in result and len(result[name].returns) >= len(split.returns) for name, split in earlier.items())


def make_room_for(result: GeneralizationResult, files: ResultFiles, to_write: list[Path]) -> None:
    """A result replaces only files that ``eval`` wrote, and only those of a result that it covers."""
    earlier = _read(files.episodes)
    if earlier is not None and _covers(result, earlier):
        make_room(to_write)
    else:
        recorded = Manifest.read(files.episodes.parent).files
        pictures = [file for file in (files.video, files.frames) if file.name in recorded]
        set_aside([*to_write, *pictures])


def retire_results(folder: Path) -> None:
    """Set aside the results of a model that has been replaced, so that none passes for the new one's."""
    names = [name for name in Manifest.read(folder).files if name.startswith((RESULTS, f"{ANALYSIS}."))]
    if not names:
        return
    set_aside(folder / name for name in names)
    with Manifest.editing(folder) as manifest:
        manifest.files = {name: digest for name, digest in manifest.files.items() if name not in names}
