"""The outcome of an evaluation."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from sb3_visgen.evaluation.clips import Clip
from sb3_visgen.evaluation.display import FORMAT, Displayable
from sb3_visgen.evaluation.statistics import Interval, bootstrap_interval, mean_interval, rate_interval
from sb3_visgen.evaluation.tables import DASH, Table, with_interval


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
        """The mean return."""
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(np.std(self.returns))

    @property
    def interval(self) -> Interval | None:
        """The 95% interval of the mean return, as (low, high)."""
        return mean_interval(self.returns)

    @property
    def success_rate(self) -> float | None:
        """The share of episodes that succeeded, or None if the env does not say."""
        return None if self.successes is None else float(np.mean(self.successes))

    @property
    def success_interval(self) -> Interval | None:
        """The 95% interval of the success rate."""
        return None if self.successes is None else rate_interval(sum(self.successes), len(self.successes))

    def _interval_against(self, seen: "SplitResult", statistic: Callable[..., np.ndarray]) -> Interval | None:
        """Episode ``k`` has the same seed in both. If an env ignores that, the pairs are arbitrary, which is still valid."""
        return bootstrap_interval([seen.returns, self.returns], statistic, paired=len(seen.returns) == len(self.returns))

    def _gap_interval(self, seen: "SplitResult") -> Interval | None:
        return self._interval_against(seen, lambda a, b: a.mean(-1) - b.mean(-1))

    def _share_of(self, seen: "SplitResult") -> float | None:
        return self.mean / seen.mean if seen.mean > 0 else None

    def _share_interval(self, seen: "SplitResult") -> Interval | None:
        if seen.interval is None or seen.interval[0] <= 0:
            return None
        return self._interval_against(seen, lambda a, b: b.mean(-1) / a.mean(-1))


class GeneralizationResult(Displayable, Mapping[str, SplitResult]):
    """
    Results by split name. It prints as a table, displays in a notebook, and has ``save``.

    :param splits: The results. The seen split is ``train``, or else the first.
    :param settings: How they were obtained
    """

    # The frames that were kept of each split. A file has none.
    _clips: Mapping[str, Clip] = MappingProxyType({})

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
        """The 95% interval of :meth:`gap`."""
        return self[split]._gap_interval(self[self.seen])

    def retained(self, split: str) -> float | None:
        """This split's return as a share of the seen one, or None unless that is positive."""
        return self[split]._share_of(self[self.seen])

    def retained_interval(self, split: str) -> Interval | None:
        """The 95% interval of :meth:`retained`."""
        return self[split]._share_interval(self[self.seen])

    @classmethod
    def load(cls, path: str | os.PathLike) -> "GeneralizationResult":
        """Read what :meth:`save` wrote as JSON."""
        with reading(path) as content:
            if "agents" in content:
                raise ValueError("they are those of several agents, which `Comparison.load` reads")
            return cls._from_content(content)

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> "GeneralizationResult":
        splits = {name: SplitResult(**split) for name, split in content["splits"].items()}
        if not splits or not all(split.returns and np.isfinite(split.returns).all() for split in splits.values()):
            raise ValueError("a split has no returns, or some are not finite")
        return cls(splits, content["settings"])

    def _content(self) -> dict[str, Any]:
        return {"settings": self.settings, "splits": {name: asdict(split) for name, split in self.items()}}

    def _by_agent(self) -> Mapping[str, "GeneralizationResult"]:
        return {"": self}

    def _remark(self, split: str) -> str:
        remark = ""
        if split != self.seen and split not in self.unseen:
            remark += " (seen in robustify)"
        if split in self.settings.get("partial_scores", ()):
            remark += " (lives or clipped rewards)"
        return remark

    def _table(self) -> Table:
        rows = []
        for name, split in self.items():
            row = [f"{name}{self._remark(name)}", str(len(split.returns)), with_interval(split.mean, split.interval)]
            row.append(with_interval(split.success_rate, split.success_interval, percent=True))
            if name == self.seen:
                row += [DASH, DASH]
            else:
                row.append(with_interval(self.gap(name), self.gap_interval(name)))
                row.append(with_interval(self.retained(name), self.retained_interval(name), percent=True))
            rows.append([*row, split.data_source or DASH])
        return Table(["split", "episodes", "return [95% CI]", "success", "gap", "kept", "data"], rows).without_empty_columns()

    def _summary(self, reference: SplitResult | None = None) -> Iterator[list[object]]:
        """Gaps and shares are measured against ``reference``, which by default is the seen split."""
        seen = reference or self[self.seen]
        header: list[object] = ["split", "episodes"]
        for measure in ("return", "success_rate", "gap", "retained"):
            header += [measure, f"{measure}_low", f"{measure}_high"]
        yield [*header, "data_source"]
        for name, split in self.items():
            cells = _with_ends(split.mean, split.interval) + _with_ends(split.success_rate, split.success_interval)
            if name == self.seen and split is seen:
                cells += _with_ends(None, None) + _with_ends(None, None)
            else:
                cells += _with_ends(seen.mean - split.mean, split._gap_interval(seen))
                cells += _with_ends(split._share_of(seen), split._share_interval(seen))
            yield [name, len(split.returns), *cells, split.data_source]


def _with_ends(value: float | None, interval: Interval | None) -> list[float | None]:
    low, high = interval or (None, None)
    return [value, low, high]


@contextmanager
def reading(path: str | os.PathLike) -> Iterator[dict[str, Any]]:
    """Yield the content of a saved result. Whatever is wrong with it, the error names the file."""
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] != FORMAT:
            raise ValueError(f"its format is {content['format']}, and this version reads {FORMAT}")
        yield content
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot read the results in {path}: {error}") from error
