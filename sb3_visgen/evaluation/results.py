"""The outcome of an evaluation."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sb3_visgen.common.files import write_text
from sb3_visgen.common.tables import Table, to_csv, with_interval
from sb3_visgen.evaluation.statistics import Interval, bootstrap_interval, mean_interval, rate_interval

_FORMAT = 1


@dataclass
class SplitResult:
    """
    The episodes of one split. Intervals cover 95%, over episodes, and are None where they are undefined.

    :param returns: The return of each episode
    :param lengths: Their numbers of steps
    :param successes: Their last ``info["is_success"]``, or None if the env has none
    :param data_source: Where the env's looks come from, if it says
    """

    returns: list[float]
    lengths: list[int]
    successes: list[bool] | None = None
    data_source: str | None = None

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    @property
    def interval(self) -> Interval | None:
        return mean_interval(self.returns)

    @property
    def success_rate(self) -> float | None:
        return None if self.successes is None else float(np.mean(self.successes))

    @property
    def success_interval(self) -> Interval | None:
        return None if self.successes is None else rate_interval(sum(self.successes), len(self.successes))


class GeneralizationResult(Mapping[str, SplitResult]):
    """
    Results by split name. It prints as a table.

    :param splits: The results. The seen split is ``train``, or else the first.
    :param settings: How they were obtained
    """

    def __init__(self, splits: Mapping[str, SplitResult], settings: Mapping[str, Any] | None = None) -> None:
        self._splits = dict(splits)
        self.settings = dict(settings or {})
        self.seen = "train" if "train" in splits else next(iter(splits))

    def __getitem__(self, split: str) -> SplitResult:
        return self._splits[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    @property
    def unseen(self) -> list[str]:
        """The splits other than the seen one, and than any that ``robustify`` has trained the model on."""
        return [name for name in self if name not in (self.seen, *self.settings.get("distilled_on", ()))]

    def gap(self, split: str) -> float:
        """The seen return minus this split's."""
        return self[self.seen].mean - self[split].mean

    def gap_interval(self, split: str) -> Interval | None:
        return bootstrap_interval([self[self.seen].returns, self[split].returns], lambda a, b: a.mean(-1) - b.mean(-1))

    def retained(self, split: str) -> float | None:
        """This split's return as a share of the seen one, or None unless that is positive."""
        return self[split].mean / self[self.seen].mean if self[self.seen].mean > 0 else None

    def retained_interval(self, split: str) -> Interval | None:
        seen = self[self.seen]
        if (seen.interval or (0, 0))[0] <= 0:
            return None
        return bootstrap_interval([seen.returns, self[split].returns], lambda a, b: b.mean(-1) / a.mean(-1))

    def __repr__(self) -> str:
        rows = []
        for name, split in self.items():
            label = name if name in self.unseen or name == self.seen else f"{name} (seen in robustify)"
            row = [label, str(len(split.returns)), with_interval(split.mean, split.interval)]
            row.append(with_interval(split.success_rate, split.success_interval, percent=True))
            if name == self.seen:
                row += ["–", "–"]
            else:
                row.append(with_interval(self.gap(name), self.gap_interval(name)))
                row.append(with_interval(self.retained(name), self.retained_interval(name), percent=True))
            rows.append([*row, split.data_source or "–"])
        columns = zip(["split", "episodes", "return [95% CI]", "success", "gap", "kept", "data"], *rows, strict=True)
        header, *rows = map(list, zip(*(column for column in columns if set(column[1:]) != {"–"}), strict=True))
        return str(Table(header, rows))

    def save(self, path: str | os.PathLike) -> None:
        """Write every episode as JSON, or, to a ``.csv`` path, the summary of each split."""
        if Path(path).suffix.lower() == ".csv":
            write_text(path, to_csv(self._summary()))
        else:
            splits = {name: asdict(split) for name, split in self.items()}
            write_text(path, json.dumps({"format": _FORMAT, "settings": self.settings, "splits": splits}, default=str) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike) -> "GeneralizationResult":
        """Read what :meth:`save` wrote as JSON."""
        try:
            content = json.loads(Path(path).read_bytes())
            if content["format"] != _FORMAT:
                raise ValueError(f"its format is {content['format']}, and this version reads {_FORMAT}")
            splits = {name: SplitResult(**split) for name, split in content["splits"].items()}
            if not splits or not all(split.returns and np.isfinite(split.returns).all() for split in splits.values()):
                raise ValueError("a split has no returns, or some are not finite")
            return cls(splits, content["settings"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"Cannot read the results in {path}: {error}") from error

    def _summary(self) -> Iterator[list[object]]:
        measures = ("return", "success_rate", "gap", "retained")
        yield ["split", "episodes", *(measure + end for measure in measures for end in ("", "_low", "_high")), "data_source"]
        for name, split in self.items():
            pairs = [(split.mean, split.interval), (split.success_rate, split.success_interval), (None, None), (None, None)]
            if name != self.seen:
                pairs[2:] = (self.gap(name), self.gap_interval(name)), (self.retained(name), self.retained_interval(name))
            numbers = [number for value, interval in pairs for number in (value, *(interval or (None, None)))]
            yield [name, len(split.returns), *numbers, split.data_source]
