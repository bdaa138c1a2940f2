"""Recorded observations, which stay where they are until some are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sb3_visgen.observations.entries import from_entries, to_entries

# From places, which count the observations of all episodes in turn, to a batch: an array, or a dict of them
Reader = Callable[[np.ndarray], Any]


@dataclass(frozen=True, eq=False)
class Episodes:
    """
    :param read: Gives new arrays with the observations at some places
    :param lengths: The number of observations in each episode. Recordings that do not tell are one episode.
    """

    read: Reader
    lengths: np.ndarray

    @classmethod
    def split(cls, read: Reader, starts: np.ndarray) -> "Episodes":
        """:param starts: For each observation, whether an episode begins with it"""
        bounds = np.union1d(np.flatnonzero(starts), [0, len(starts)])
        return cls(read, np.diff(bounds).astype(int))

    @classmethod
    def join(cls, parts: Sequence["Episodes"]) -> "Episodes":
        """All episodes of the parts, whose observations must be alike."""
        bounds = np.cumsum([0, *map(len, parts)])

        def read(places: np.ndarray) -> Any:
            owners = np.searchsorted(bounds, places, side="right") - 1
            batches = [parts[owner].read(places[owners == owner] - bounds[owner]) for owner in np.unique(owners)]
            order = np.argsort(np.argsort(owners, kind="stable"))
            entries = [to_entries(batch) for batch in batches]
            return from_entries(
                {key: np.concatenate([part[key] for part in entries])[order] for key in entries[0]}, batches[0]
            )

        return cls(read, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def starts(self) -> np.ndarray:
        """The place at which each episode begins."""
        return np.cumsum(self.lengths) - self.lengths

    def start_of(self, places: np.ndarray) -> np.ndarray:
        """For each place, that at which its episode begins."""
        return self.starts[np.searchsorted(self.starts, places, side="right") - 1]

    def spread(self, n: int) -> Any:
        """A batch of at most ``n`` observations at even distances."""
        return self.read(np.linspace(0, len(self) - 1, min(n, len(self))).round().astype(int))

    def mapped(self, function: Callable[[str, np.ndarray], np.ndarray]) -> "Episodes":
        """The same, with a function of its key applied to each entry of a batch."""

        def read(places: np.ndarray) -> Any:
            batch = self.read(places)
            return from_entries({key: function(key, entry) for key, entry in to_entries(batch).items()}, batch)

        return Episodes(read, self.lengths)
