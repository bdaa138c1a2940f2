"""Recorded episodes as a source of frames."""

import hashlib
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.observations.entries import to_entries, to_tensors
from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.sources import Batch, FrameSource

_HELD_OUT_SHARE = 0.1
# Whole episodes are held out if some of them make up a share of the observations in this range.
_MIN_HELD_OUT_SHARE, _MAX_HELD_OUT_SHARE = 0.02, 0.5
# The observations that stand for all in a digest and in a check of their values
N_EXAMINED = 64


class _Stretches:
    """Runs of successive places, none of which crosses the end of an episode."""

    def __init__(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        self._starts, self._lengths = starts[lengths > 0], lengths[lengths > 0]

    def draw(self, n: int, window: int) -> np.ndarray:
        """The places of ``n`` windows. In a stretch that is too short for one, the last place is repeated."""
        n_windows = np.maximum(self._lengths - window + 1, 1)
        ends = np.cumsum(n_windows)
        draws = th.randint(int(ends[-1]), (n,)).numpy()
        chosen = np.searchsorted(ends, draws, side="right")
        steps = (draws - ends[chosen] + n_windows[chosen])[:, None] + np.arange(window)
        return (self._starts[chosen, None] + np.minimum(steps, self._lengths[chosen, None] - 1)).ravel()


def _held_out_lengths(lengths: np.ndarray) -> np.ndarray:
    """How much of the end of each episode is held out. The episodes are from all over, as play may change with time."""
    total, held, n_held = lengths.sum(), np.zeros_like(lengths), 0
    for index in np.random.default_rng(0).permutation(len(lengths)):
        if n_held + lengths[index] <= _MAX_HELD_OUT_SHARE * total:
            held[index] = lengths[index]
            n_held += lengths[index]
        if n_held >= _HELD_OUT_SHARE * total:
            break
    if n_held < _MIN_HELD_OUT_SHARE * total:
        held[lengths.argmax()] = np.ceil(_HELD_OUT_SHARE * lengths.max())
    return held


def refuse_info_masks(mix: Mix) -> None:
    if keys := list(mix.augmenter.masks_from_info):
        raise ValueError(f"`mask={keys[0]!r}` is no key of the observation, and recordings have no `info` that could hold it.")


class Recordings(FrameSource):
    """
    About a tenth of the observations are kept for :meth:`held_out`: whole episodes, or else the end of the longest.

    :param episodes: Observations of that space, with raw images, and all other entries in the agent's units
    """

    def __init__(self, episodes: Episodes, observation_space: spaces.Space) -> None:
        if len(episodes) < 2:
            raise ValueError("The recordings must have at least two observations, so that one can be kept for the check.")
        self.episodes, self.observation_space = episodes, observation_space
        held = _held_out_lengths(episodes.lengths)
        self.n_held_out = int(held.sum())
        self._training = _Stretches(episodes.starts, episodes.lengths - held)
        self._held_out = _Stretches(episodes.starts + episodes.lengths - held, held)

    def sample(self, n: int, window: int) -> Batch:
        return Batch(self.episodes.read(self._training.draw(n, window)))

    def held_out(self, n: int, window: int) -> Batch:
        return Batch(self.episodes.read(self._held_out.draw(n, window)))

    def connect(self, student: Agent, mix: Mix, n_states: int) -> None:
        refuse_info_masks(mix)
        mix.augmenter.check(to_tensors(self.episodes.spread(N_EXAMINED), mix.device))

    def origin(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.episodes.lengths.astype("<i8").tobytes())
        for entry in to_entries(self.episodes.spread(N_EXAMINED)).values():
            digest.update(entry.tobytes())
        return super().origin() | {"set of recordings": f"{len(self.episodes)} observations, {digest.hexdigest()[:16]}"}
