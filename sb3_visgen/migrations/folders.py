"""Version 0.1.0 wrote no manifest. This finds its results, reports and records of a job among the files of a folder."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from sb3_visgen.storage.files import sha256_of

_RESULT_FILES = [f"generalization.{suffix}" for suffix in ("csv", "mp4", "png", "json")] + ["analysis.png", "analysis.json"]

_HEADER = "env,method,seed,steps,split,episodes,return,success_rate,data,run\n"
_TITLE = r"(?:.*: (?:return|success rate|analyses|beside published figures|interquartile mean)|Runs without results|Left out)"
# All that a report wrote to each kind of file
_REPORT_PATTERNS = {
    ".html": r'\s*<!doctype html>\n<html lang="en">\n(?:.*\n){3}<title>Generalization report: (?s:.*)',
    ".md": rf"(?:### {_TITLE}\n\n(?:\|.*\|\n)+\n?)*",
    ".tex": rf"(?:\\begin{{table}}\n\\caption{{{_TITLE}}}\n(?:(?:.*\\\\|\\hline|\\\w+{{tabular}}.*)\n)+\\end{{table}}\n\n?)*",
    ".csv": _HEADER + r"(?s:.*)",
}


def _text(file: Path, n_characters: int = -1) -> str:
    with suppress(OSError), open(file, encoding="utf-8", errors="replace") as stream:
        return stream.read(n_characters)
    return ""


def _entries(file: Path) -> dict[str, Any]:
    """Empty for a file that is missing, damaged, or somebody else's."""
    with suppress(ValueError, TypeError, KeyError):
        if (entries := json.loads(_text(file)))["format"] == 1:
            return entries
    return {}


def _report_files(folder: Path) -> list[Path]:
    stems = {"report"} | {table.stem for table in folder.glob("*.csv") if _text(table, len(_HEADER)) == _HEADER}
    patterns = {folder / f"{stem}{suffix}": pattern for stem in stems for suffix, pattern in _REPORT_PATTERNS.items()}
    return [file for file, pattern in patterns.items() if (text := _text(file)) and re.fullmatch(pattern, text)]


def manifest_fields(folder: Path) -> dict[str, Any]:
    """The fields of a ``Manifest``, as far as the folder's files show them."""
    files: dict[str, str | None] = {file.name: sha256_of(file) for file in _report_files(folder)}
    if "env" in _entries(folder / "generalization.json").get("settings", {}):
        # No digest, as the user may have edited them. So they may be set aside, but are never replaced.
        files |= {name: None for name in _RESULT_FILES if (folder / name).is_file()}
    fields: dict[str, Any] = {"files": files}
    job = _entries(folder / "job.json")
    if "train_args" in job:
        fields["job"] = {name: value for name, value in job.items() if name != "format"}
        fields["steps"] = _entries(folder / "steps.json").get("arguments", {})
        fields["failure"] = _text(folder / "failure.txt").strip() or None
    return fields
