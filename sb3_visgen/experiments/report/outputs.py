"""The report's files, which replace those of an earlier report and no others."""

from pathlib import Path

from sb3_visgen.experiments.runs.manifest import Manifest, record_files
from sb3_visgen.storage.files import check_writable, write_text


def check_outputs(page: Path) -> None:
    """Raise unless the page and the tables beside it can be written, and replace nothing of the user's."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a page, so its name must end in .html, got {page}.")
    files = [page, *(page.with_suffix(suffix) for suffix in (".md", ".tex", ".csv"))]
    manifest = Manifest.read(page.parent)
    in_the_way = [str(file) for file in files if file.is_file() and file.stat().st_size and not manifest.owns(file)]
    if in_the_way:
        raise FileExistsError(
            f"The report would replace {', '.join(in_the_way)}, which no report wrote, or which has been edited. "
            "Choose another name with -o."
        )
    for file in files:
        check_writable(file)


def write_outputs(contents: dict[Path, str]) -> None:
    """Each is recorded as soon as it is written, so that a report which is stopped does not bar the next."""
    for file, text in contents.items():
        write_text(file, text)
        record_files(file.parent, [file])
