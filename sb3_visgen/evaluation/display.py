"""Show results in a notebook, and save them as a page, a chart or a video."""

import io
import json
import os
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sb3_visgen.evaluation.chart import Score, pictured_chart, to_png
from sb3_visgen.evaluation.clips import Clips, write_video
from sb3_visgen.evaluation.page import Block, Note, Picture, TableBlock, Video, render_block, render_page
from sb3_visgen.evaluation.tables import Table, to_csv
from sb3_visgen.storage.files import atomic_write, write_text

FORMAT = 1


class Displayable(ABC):
    """The results of one agent or of several. The table has a row for each split, in the first agent's order."""

    @abstractmethod
    def _by_agent(self) -> Mapping[str, Any]:
        """The ``GeneralizationResult`` of each. One agent alone has the empty name."""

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

    @property
    def _first(self) -> Any:
        """The result of the agent against which all are measured."""
        return next(iter(self._by_agent().values()))

    def _filmed(self) -> Clips:
        if (reason := self._why_no_video()) is not None:
            raise ValueError(f"There are no frames for a video, because {reason}.")
        return {agent: result._clips for agent, result in self._by_agent().items()}

    def _why_no_video(self) -> str | None:
        for result in self._by_agent().values():
            clips = list(result._clips.values())
            if not any(clip.frames for clip in clips):
                return clips[0].why_empty if clips else "results that are read from a file keep none"
        return None

    def _stills(self) -> list[np.ndarray | None]:
        """The first agent's first frame of each split, where there is one."""
        clips = self._first._clips
        return [clips[split].frames[0] if split in clips and clips[split].frames else None for split in self._first]

    def _page_tables(self) -> list[Table]:
        return [self._table()]

    def _pictured(self, table: Table) -> TableBlock:
        return TableBlock(table, [None if frame is None else _frame_as_png(frame) for frame in self._stills()])

    def _chart(self) -> bytes:
        returns, rates = {}, {}
        for agent, result in self._by_agent().items():
            splits = {name: result[name] for name in self._first}
            returns[agent] = {name: Score(split.mean, split.interval) for name, split in splits.items()}
            with_rate = {name: split for name, split in splits.items() if split.successes is not None}
            rates[agent] = {name: Score(split.success_rate, split.success_interval) for name, split in with_rate.items()}
        return to_png(pictured_chart(returns, rates, self._stills(), self._first[self._first.seen].mean))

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
                write_video(self._filmed(), path)
                blocks.append(Video(path.read_bytes()))
        return render_page("Generalization", blocks)


def _frame_as_png(frame: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "png")
    return file.getvalue()
