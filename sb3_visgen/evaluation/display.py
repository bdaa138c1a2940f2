"""Show results in a notebook, and save them as a page, a chart or a video."""

import io
import json
import os
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sb3_visgen.evaluation.chart import Scores, pictured_chart, to_png
from sb3_visgen.evaluation.clips import Clips, write_video
from sb3_visgen.evaluation.page import Block, Note, Picture, TableBlock, Video, render_block, render_page
from sb3_visgen.evaluation.tables import Table, to_csv
from sb3_visgen.storage.files import atomic_write, write_text

FORMAT = 1


class Displayable(ABC):
    """The results of one agent or of several. The table has a row for each split, in the order of the first agent's scores."""

    @abstractmethod
    def _scores(self) -> Scores: ...

    @abstractmethod
    def _successes(self) -> Scores:
        """The success rates of the splits that have one."""

    @abstractmethod
    def _seen_return(self) -> float:
        """The return against which the others are measured."""

    @abstractmethod
    def _agents_clips(self) -> Clips: ...

    @abstractmethod
    def _table(self) -> Table: ...

    @abstractmethod
    def _summary(self) -> Iterator[list[object]]: ...

    @abstractmethod
    def _content(self) -> dict[str, Any]: ...

    def __repr__(self) -> str:
        table = self._table()
        return f"{table}\n{table.title}".rstrip()

    def _repr_html_(self) -> str:
        return render_block(self._pictured(self._table()))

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
            write_text(path, self._page())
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
        if (reason := self._why_no_video()) is not None:
            raise ValueError(f"There are no frames for a video, because {reason}.")
        return self._agents_clips()

    def _why_no_video(self) -> str | None:
        for by_split in self._agents_clips().values():
            clips = list(by_split.values())
            if not any(clip.frames for clip in clips):
                return clips[0].why_empty if clips else "results that are read from a file keep none"
        return None

    def _stills(self) -> list[np.ndarray | None]:
        """The first agent's first frame of each split, where there is one."""
        agent, splits = next(iter(self._scores().items()))
        clips = self._agents_clips()[agent]
        return [clips[split].frames[0] if split in clips and clips[split].frames else None for split in splits]

    def _page_tables(self) -> list[Table]:
        return [self._table()]

    def _pictured(self, table: Table) -> TableBlock:
        return TableBlock(table, [None if frame is None else _frame_as_png(frame) for frame in self._stills()])

    def _chart(self) -> bytes:
        return to_png(pictured_chart(self._scores(), self._successes(), self._stills(), self._seen_return()))

    def _page(self) -> str:
        first, *others = self._page_tables()
        blocks: list[Block] = [
            Note("Each row is one look of the environment. Brackets hold 95% intervals over episodes."),
            self._pictured(first),
            *map(TableBlock, others),
            Picture(self._chart(), "The mean return of each split, and any success rate"),
        ]
        if self._why_no_video() is None:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "video.mp4")
                write_video(self._agents_clips(), path)
                blocks.append(Video(path.read_bytes()))
        return render_page("Generalization", blocks)


def _frame_as_png(frame: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "png")
    return file.getvalue()
