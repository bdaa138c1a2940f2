"""Recordings that must be decoded stay in memory, so only some of their episodes may be read."""

from collections.abc import Sequence

import numpy as np

from sb3_visgen.devices import free_memory


def choose_episodes(lengths: Sequence[int], n_states: int, bytes_each: int) -> list[int]:
    """
    The indices of whole episodes from all over, which have at most ``n_states`` observations unless they are one.

    :param bytes_each: The size of one observation
    """
    chosen: list[int] = []
    total = 0
    for index in np.random.default_rng(0).permutation(len(lengths)).tolist():
        if total + lengths[index] <= n_states or not chosen:
            chosen.append(index)
            total += lengths[index]
    if total * bytes_each > (free := free_memory()):
        raise MemoryError(
            f"The {total:,} frames need {total * bytes_each / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. "
            "Lower `n_states`, or give frames of the size that the agent takes."
        )
    return sorted(chosen)
