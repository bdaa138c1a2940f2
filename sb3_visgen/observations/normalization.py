"""The standardisation under which an agent sees an entry, as SB3's ``VecNormalize`` does it."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces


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

    def raw_space(self, space: spaces.Space) -> spaces.Space:
        """The entry's space before. ``VecNormalize`` declares a new one only for an image of bytes, and forgets the old."""
        shape = self.mean.shape
        if len(shape) == 3 and space == spaces.Box(-self.clip, self.clip, shape, np.float32):
            return spaces.Box(0, 255, shape, np.uint8)
        return space
