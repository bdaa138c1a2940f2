"""What a diagnosis has found, as text and as a page."""

import io
import os
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from sb3_visgen.diagnosis.slips import Slip
from sb3_visgen.diagnosis.verdict import CANNOT_TELL, FINE
from sb3_visgen.evaluation.page import Block, Heading, Note, Picture, TableBlock, render_block, render_page
from sb3_visgen.evaluation.tables import Table, with_interval
from sb3_visgen.observations.entries import ONLY_KEY
from sb3_visgen.robust.camera_offset import CameraOffset
from sb3_visgen.robust.symptoms import Symptoms
from sb3_visgen.robust.tolerance import Tolerance
from sb3_visgen.storage.files import write_text

_CAVEAT = "The estimates are calibrated on simulated footage, so make the first real trial with care."
_ADAPT = "fit the front end to this place with robustify(robust, seen, footage=...), and diagnose the result on new footage."
_NEXT = {
    FINE: "try the agent there.",
    CANNOT_TELL: f"film every camera while the task is being done. If the doubt remains, {_ADAPT}",
}


def page_path(path: str | os.PathLike) -> Path:
    if (path := Path(path).expanduser()).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A diagnosis is saved as a page, so the name must end in .html, unlike {path.name}.")
    return path


def _of(key: str) -> str:
    return "" if key == ONLY_KEY else f" ({key})"


@dataclass(frozen=True)
class Diagnosis:
    """
    It prints as plain text, and shows with its frames in a notebook.

    :param verdict: ``fine``, ``degraded``, ``will fail`` or ``cannot tell``
    :param reasons: Why, in whole sentences
    :param original_kept: The estimated share of its seen return that the agent keeps without its front end
    :param original_kept_range: The lowest and the highest that this is likely to be
    :param kept: The same with its front end
    :param kept_range: The lowest and the highest that this is likely to be
    :param unfamiliar: The share of the frames that differ from those of training
    :param slips: The faults between the camera and the agent, in the order in which to mend them
    :param symptoms: The measures that the estimates rest on
    :param tolerance: How much of an error the task forgives, or None if the estimates assume a usual task
    :param camera: For each camera that was filmed, by key, how far it is off, or None if that cannot be told
    :param borrowed: What the footage lacks, and was taken from seen observations
    :param n_observations: How many of the footage were judged
    :param picture: Seen, raw and repaired frames side by side
    """

    verdict: str
    reasons: list[str]
    original_kept: float
    original_kept_range: tuple[float, float]
    kept: float
    kept_range: tuple[float, float]
    unfamiliar: float
    slips: list[Slip]
    symptoms: Symptoms
    tolerance: Tolerance | None
    camera: dict[str, CameraOffset | None]
    borrowed: list[str]
    n_observations: int
    picture: Image.Image = field(repr=False)

    def _headline(self) -> str:
        kinds = ", ".join(dict.fromkeys(slip.kind for slip in self.slips))
        return f"Mend this first: {kinds}. Verdict as filmed: {self.verdict}." if kinds else f"Verdict: {self.verdict}."

    def _estimates(self) -> Table:
        rows = [
            ["Without the front end", with_interval(self.original_kept, self.original_kept_range, percent=True)],
            ["With the front end", with_interval(self.kept, self.kept_range, percent=True)],
        ]
        return Table(["Agent", "Estimated share of the seen return"], rows)

    def _notes(self) -> list[str]:
        notes = [f"Of {self.n_observations} observations, {self.unfamiliar:.0%} differ from those of training."]
        for key, offset in self.camera.items():
            notes.append(f"Camera{_of(key)}: {offset or 'The footage does not show whether it has moved.'}")
        if self.borrowed:
            notes.append(f"The footage lacks {', '.join(self.borrowed)}, for which seen observations stood in.")
        step = "mend the slips, film again, and repeat the diagnosis." if self.slips else _NEXT.get(self.verdict, _ADAPT)
        return [*notes, _CAVEAT, f"Next, {step}"]

    def __str__(self) -> str:
        slips = [f"- {slip.kind}{_of(slip.key)}: {slip.finding}\n  Remedy: {slip.remedy}" for slip in self.slips]
        return "\n".join([self._headline(), *slips, *self.reasons, "", str(self._estimates()), "", *self._notes()])

    def _blocks(self) -> list[Block]:
        rows = [[f"{slip.kind}{_of(slip.key)}", slip.finding, slip.remedy] for slip in self.slips]
        self.picture.save(png := io.BytesIO(), "png")
        return [
            Heading(self._headline()),
            *([TableBlock(Table(["Slip", "Finding", "Remedy"], rows), is_warning=True)] if rows else []),
            *map(Note, self.reasons),
            TableBlock(self._estimates()),
            Picture(
                png.getvalue(),
                "Seen, raw and repaired frames side by side",
                "Raw frames of the footage, between the closest seen frame and what the front end makes of them",
            ),
            *map(Note, self._notes()),
        ]

    def _repr_html_(self) -> str:
        return "\n".join(map(render_block, self._blocks()))

    def save(self, path: str | os.PathLike) -> None:
        """
        Write one page that opens offline. It shows frames of the footage and of training.

        :param path: A file whose name ends in ``.html``
        """
        write_text(page_path(path), render_page("Diagnosis", self._blocks()))
