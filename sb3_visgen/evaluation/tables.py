"""A table of text in several formats. Cells stay text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# In place of a value that is not defined
DASH = "–"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$", DASH: "--"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    """Numbers stay numbers. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r]|\s*[=+\-@]", cell) else cell for cell in row]
        for row in rows
    )
    return file.getvalue()


def with_interval(value: float | None, interval: tuple[float, float] | None = None, percent: bool = False) -> str:
    """Format ``0.52 [0.47, 0.57]``, or a dash for no value."""
    if value is None:
        return DASH
    size = max(abs(number) for number in (value, *(interval or ())))
    decimals = 2 if size < 10 else 1 if size < 100 else 0
    spec = ".0%" if percent else f".{decimals}f"
    text = f"{value:{spec}}" + (f" [{interval[0]:{spec}}, {interval[1]:{spec}}]" if interval else "")
    return re.sub(r"-(?=0(\.0+)?(?![.\d]))", "", text)  # No sign on what has rounded to zero


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    title: str = ""

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        lines = [self.header, ["-" * width for width in widths], *self.rows]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def without_empty_columns(self) -> "Table":
        """Those are the columns that have only dashes."""
        filled = [index for index in range(len(self.header)) if any(row[index] != DASH for row in self.rows)]
        header, *rows = ([line[index] for index in filled] for line in (self.header, *self.rows))
        return Table(header, rows, self.title)

    def to_markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))

        lines = [[*map(escape, self.header)], ["---"] * len(self.header), *([*map(escape, row)] for row in self.rows)]
        return f"### {escape(self.title)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def to_latex(self) -> str:
        def escape(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

        header, *rows = (" & ".join(map(escape, line)) + r" \\" for line in (self.header, *self.rows))
        start = [r"\begin{table}", rf"\caption{{{escape(self.title)}}}", rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"]
        return "\n".join([*start, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""])
