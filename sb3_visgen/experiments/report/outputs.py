"""The report's files, which replace those of an earlier report and no others."""

import re
from pathlib import Path

from sb3_visgen.storage.files import check_writable

COLUMNS = ["env", "method", "seed", "steps", "split", "episodes", "return", "success_rate", "data", "run"]

_TITLE = r"(?:.*: (?:return|success rate|analyses|beside published figures|interquartile mean)|Runs without results|Left out)"
# All that a report ever writes to each kind of file. One to which the user has added anything does not match.
_PAGE = r'\s*<!doctype html>\n<html lang="en">\n(?:.*\n){3}<title>Generalization report: (?s:.*)'
_TABLES = {
    ".md": rf"(?:### {_TITLE}\n\n(?:\|.*\|\n)+\n?)*",
    ".tex": rf"(?:\\begin{{table}}\n\\caption{{{_TITLE}}}\n(?:(?:.*\\\\|\\hline|\\\w+{{tabular}}.*)\n)+\\end{{table}}\n\n?)*",
    ".csv": ",".join(COLUMNS) + r"\n(?s:.*)",
}


def check_outputs(page: Path) -> None:
    """Raise unless the page and the tables beside it can be written, and replace nothing of the user's."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a page, so its name must end in .html, got {page}.")
    patterns = {page: _PAGE} | {page.with_suffix(suffix): pattern for suffix, pattern in _TABLES.items()}
    if theirs := [
        str(file)
        for file, pattern in patterns.items()
        if file.is_file() and not re.fullmatch(f"{pattern}|", file.read_text(encoding="utf-8", errors="replace"))
    ]:
        raise FileExistsError(
            f"The report would replace {', '.join(theirs)}, which no report wrote, or which has been edited. "
            "Choose another name with -o."
        )
    for file in patterns:
        check_writable(file)
