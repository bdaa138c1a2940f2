"""A running ``learn`` as a source of frames."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.observations.entries import count_rows, map_entries, take_rows, to_entries
from sb3_visgen.robust import Batch, FrameSource

_MAX_STATES, _MAX_BYTES = 6000, 2**30
# A state is kept for about this share of the steps that came before it, so most are those of the final policy.
_MEMORY_SHARE = 0.25


class RunFrames(FrameSource):
    """A random choice of the observations that it is given. It draws from a generator of its own while it gathers them."""

    def __init__(self, observation_space: spaces.Space) -> None:
        self.observation_space = observation_space
        self._rng = np.random.default_rng(0)
        self._states: Any = None
        self._n_given = self._n_kept = 0

    def add(self, observations: Any) -> None:
        """Take one observation of each env."""
        entries, n_rows = to_entries(observations), count_rows(observations)
        if self._states is None:
            capacity = min(_MAX_STATES, max(_MAX_BYTES // sum(entry[0].nbytes for entry in entries.values()), 1))
            self._states = map_entries(lambda entry: np.zeros((capacity, *entry.shape[1:]), entry.dtype), observations)
        capacity = count_rows(self._states)
        for row in range(n_rows):
            self._n_given += 1
            if self._n_kept < capacity:
                slot, self._n_kept = self._n_kept, self._n_kept + 1
            else:
                slot = int(self._rng.integers(max(capacity, int(_MEMORY_SHARE * self._n_given))))
            if slot < capacity:
                for key, states in to_entries(self._states).items():
                    states[slot] = entries[key][row]

    @property
    def filled(self) -> float:
        return 0.0 if self._states is None else self._n_kept / count_rows(self._states)

    def sample(self, n: int, window: int) -> Batch:
        return Batch(take_rows(self._states, th.randint(self._n_kept, (n,)).repeat_interleave(window).tolist()))
