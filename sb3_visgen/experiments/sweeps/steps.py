"""Which arguments a job's finished evaluations and robust copy were made with."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path

from sb3_visgen.evaluation import GeneralizationResult
from sb3_visgen.storage.files import write_text

DEFAULT_EPISODES = 100


def _name(output: Path) -> str:
    return f"{output.parent.name}/{output.name}"


class Steps:
    """The record in a job's folder. A step is named after the file that it writes last."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "steps.json"

    def _read(self) -> dict[str, list[str]]:
        try:
            return json.loads(self._path.read_bytes())["arguments"] if self._path.is_file() else {}
        except (ValueError, KeyError) as error:
            raise ValueError(f"Cannot read {self._path} ({error}). Delete it.") from error

    def record(self, output: Path, options: Sequence[str]) -> None:
        arguments = self._read() | {_name(output): list(options)}
        write_text(self._path, json.dumps({"format": 1, "arguments": arguments}, indent=1) + "\n")

    def is_evaluated(self, output: Path, options: list[str], episodes: int | None) -> bool:
        """Whether ``output`` is whole, and what ``eval`` writes with these options. ``episodes`` is None if not asked for."""
        try:
            result = GeneralizationResult.load(output)
        except (FileNotFoundError, ValueError):
            return False
        plain = [option for option in options if option != "--analyses"]
        if (recorded := self._read().get(_name(output))) is not None:
            has_analyses = "--analyses" in recorded or plain == options
            return has_analyses and [option for option in recorded if option != "--analyses"] == plain
        # With no record, the file must show by itself that it has what was asked for.
        shown = {"--no-video", *["--stochastic"] * (not result.settings.get("deterministic", True))}
        shown |= {"--mc-samples", str(samples)} if (samples := result.settings.get("mc_samples")) else set()
        return (
            set(plain[2:]) <= shown  # The first two give the episodes.
            and episodes in (None, len(result[result.seen].returns))
            and (plain == options or output.with_name("analysis.json").is_file())
        )

    def check_copy(self, model: Path, options: list[str]) -> None:
        """A robust copy takes too long to make to be replaced unasked."""
        recorded = self._read().get(_name(model))
        if recorded is None and options:
            warnings.warn(f"{model.parent} is kept, but has no record to compare with --robustify-args.", stacklevel=1)
        elif recorded not in (None, options):
            raise ValueError(
                f"{model.parent} was made with other settings (--robustify-args={' '.join(recorded or ())!r}). "
                "Restore them, or move that copy away."
            )
