"""What every checkpoint has around its content: a format number, the run's settings, and whole-or-nothing writing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_visgen.storage.files import atomic_write, discard_drafts
from sb3_visgen.storage.settings import check_same_settings


@dataclass(frozen=True)
class Envelope:
    """
    The caller chooses the kind of file, and must be its only writer. Settings come from ``settings_as_text``.

    :param format: The number that is written, and the highest that can be read
    :param settings_key: The name of the settings in the header
    """

    path: Path
    format: int
    settings_key: str = "settings"

    @contextmanager
    def writing(self, settings: dict[str, str]) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield a draft, and the header to store in it. The draft replaces the checkpoint if the block succeeds."""
        discard_drafts(self.path)  # Each may be as large as a replay buffer.
        with atomic_write(self.path) as draft:
            yield draft, {"format": self.format, self.settings_key: settings}

    def read(self, load: Callable[[Path], dict[str, Any]], settings: dict[str, str], advice: str) -> dict[str, Any]:
        """
        Return what ``load`` finds in the file, unless that is damaged, too new or of a run with other settings.

        :param load: Returns the header, with any further entries
        :param advice: What to do about other settings
        """
        try:
            content = load(self.path)
            if content["format"] > self.format:
                raise ValueError(f"format {content['format']} needs a newer sb3_visgen")
            stored = content[self.settings_key]
        except Exception as error:  # Unpickling raises many types.
            raise ValueError(f"Cannot resume from {self.path} ({error}). Move it away to start again.") from error
        check_same_settings(self.path, stored, settings, advice)
        return content

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        discard_drafts(self.path)
