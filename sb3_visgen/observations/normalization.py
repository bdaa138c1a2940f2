"""The standardisation under which an agent sees an entry, as SB3's ``VecNormalize`` does it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Standardization:
    """
    The agent sees ``(x - mean) / std``, cut off at ``-clip`` and ``clip``.

    :param mean: In the shape of the entry
    :param std: The same
    """

    mean: np.ndarray
    std: np.ndarray
    clip: float
