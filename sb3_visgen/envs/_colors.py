"""DMC-GB's colour noise, shared by the environments that have ``color_easy`` and ``color_hard`` splits."""

import numpy as np
from numpy.typing import ArrayLike

# Fitted to the benchmark's stored colour sets, which come with no generator.
COLOR_NOISE = {"color_easy": 0.1, "color_hard": 0.2}


def jitter(colors: ArrayLike, split: str, rng: np.random.Generator) -> np.ndarray:
    """Add the split's independent Gaussian noise to RGB values in [0, 1], and clip."""
    return rng.normal(colors, COLOR_NOISE[split]).clip(0.0, 1.0)
