"""Show results in a notebook, and save them as a page, a chart or a video."""

import base64
import io
import json
import os
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from sb3_visgen.evaluation.clips import Clip, Clips, write_video
from sb3_visgen.evaluation.tables import Table, to_csv, with_interval
from sb3_visgen.storage.files import atomic_write, write_text

if TYPE_CHECKING:
    from sb3_visgen.evaluation.results import GeneralizationResult

FORMAT = 1
_LABEL_BOX = {"color": "white", "pad": 0.5}  # It hides the dotted line.


def data_url(content: bytes, kind: str = "image/png") -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


class Displayable(ABC):
    """The results of one agent or of several. The table has a row for each split."""

    @abstractmethod
    def _agents(self) -> Mapping[str, "GeneralizationResult"]: ...

    @abstractmethod
    def _table(self) -> Table: ...

    @abstractmethod
    def _summary(self) -> Iterator[list[object]]: ...

    @abstractmethod
    def _content(self) -> dict[str, Any]: ...

    def __repr__(self) -> str:
        return str(self._table())

    def _repr_html_(self) -> str:
        return self._html(page=False)

    def save(self, path: str | os.PathLike) -> None:
        """
        Write a file of the kind that the suffix names.

        :param path: ``.csv`` for the summary of each split, ``.png`` for a chart, ``.mp4`` or ``.gif`` for a video of all
            splits, and ``.html`` for one offline page with the table, the chart and the video. With any other suffix,
            it is every episode as JSON, which ``load`` reads.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".csv":
            write_text(path, to_csv(self._summary()))
        elif suffix in (".html", ".htm"):
            write_text(path, self._html(page=True))
        elif suffix == ".png":
            with atomic_write(path) as draft:
                draft.write_bytes(self._chart())
        elif suffix in (".mp4", ".gif"):
            with atomic_write(path) as draft:
                write_video(self._filmed(), draft)
        else:
            if suffix[1:2].isalpha() and suffix not in (".json", ".txt"):
                warnings.warn(f"{path} will hold JSON. The other formats are .csv, .html, .png, .mp4 and .gif.", stacklevel=2)
            write_text(path, json.dumps({"format": FORMAT, **self._content()}, default=str) + "\n")

    def _filmed(self) -> Clips:
        clips = {name: result._clips for name, result in self._agents().items()}
        for own in clips.values():
            if not any(clip.frames for clip in own.values()):
                reason = next((clip.why_empty for clip in own.values()), "results that are read from a file keep none")
                raise ValueError(f"There are no frames for a video, because {reason}.")
        return clips

    def _stills(self) -> list[np.ndarray | None]:
        """The first frame of each split, where there is one."""
        first = next(iter(self._agents().values()))
        clips: list[Clip | None] = [first._clips.get(split) for split in first]
        return [clip.frames[0] if clip and clip.frames else None for clip in clips]

    def _html(self, page: bool) -> str:
        stills = []
        for frame in self._stills():
            if frame is not None:
                Image.fromarray(frame).save(file := io.BytesIO(), "png")
            stills.append(None if frame is None else data_url(file.getvalue()))
        chart = video = None
        if page:
            chart = data_url(self._chart())
            if all(any(clip.frames for clip in result._clips.values()) for result in self._agents().values()):
                with tempfile.TemporaryDirectory() as folder:
                    write_video(self._filmed(), path := Path(folder, "video.mp4"))
                    video = data_url(path.read_bytes(), "video/mp4")
        template = jinja2.Template(Path(__file__).with_name("display.html").read_text(encoding="utf-8"), autoescape=True)
        return template.render(page=page, table=self._table(), stills=stills, chart=chart, video=video)

    def _chart(self) -> bytes:
        """Bars of the mean returns with their intervals, beside a frame of each split, as a PNG."""
        agents, stills = self._agents(), self._stills()
        first, thickness = next(iter(agents.values())), 0.8 / len(agents)
        figure = Figure(figsize=(8, 1.1 + max(0.55, 0.25 * len(agents)) * len(first)), layout="constrained")
        left, axes = figure.subplots(1, 2, sharey=True, width_ratios=(1, 10))
        for index, (name, result) in enumerate(agents.items()):
            rows = np.arange(len(first)) - 0.4 + (index + 0.5) * thickness
            means = [result[split].mean for split in first]
            ends = np.array([result[split].interval or (result[split].mean,) * 2 for split in first])
            bars = axes.barh(rows, means, thickness, xerr=np.abs(ends.T - means), error_kw={"linewidth": 1}, label=f" {name}")
            axes.bar_label(bars, [with_interval(mean) for mean in means], padding=3, fontsize=8, bbox=_LABEL_BOX)
        axes.axvline(first[first.seen].mean, color="grey", linestyle=":", zorder=0)
        axes.set(xlabel="mean return, with its 95% interval", xmargin=0.1, ylim=(len(first) - 0.5, -0.5))
        axes.tick_params(left=False)
        axes.spines[["top", "right"]].set_visible(False)
        for row, frame in enumerate(stills):
            if frame is not None:
                inset = left.inset_axes((0, row - 0.45, 1, 0.9), transform=left.get_yaxis_transform())
                inset.imshow(frame)
                inset.axis("off")
        left.set_yticks(range(len(first)), list(map(str, first)), parse_math=False)
        left.set(frame_on=False, xticks=[])
        left.tick_params(left=False)
        if len(agents) > 1:
            for text in figure.legend(loc="outside upper center", ncols=min(len(agents), 4), frameon=False).get_texts():
                text.set_parse_math(False)
        figure.savefig(file := io.BytesIO(), format="png", dpi=110)
        return file.getvalue()
