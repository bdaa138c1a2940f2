"""Generated colours and textures for unseen splits."""

import numpy as np
from numpy.typing import ArrayLike

# Fitted to DMC-GB's stored colour sets, which come with no generator.
COLOR_NOISE = {"color_easy": 0.1, "color_hard": 0.2}


def jitter(colors: ArrayLike, split: str, rng: np.random.Generator) -> np.ndarray:
    """Add the split's independent Gaussian noise to RGB values in [0, 1], and clip."""
    return rng.normal(np.asarray(colors, dtype=float), COLOR_NOISE[split]).clip(0.0, 1.0)


def waves(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """An RGB texture of coloured waves around a random colour. It tiles, as they have whole numbers of periods."""
    grid = np.mgrid[:height, :width].transpose(1, 2, 0) / (height, width)
    phases = grid @ rng.integers(-5, 6, (2, 6)) + rng.random(6)
    return (rng.uniform(0.1, 0.6, 3) + np.sin(2 * np.pi * phases) @ rng.normal(0.0, 0.08, (6, 3))).clip(0.0, 1.0)


def to_uint8(colors: ArrayLike) -> np.ndarray:
    return (255 * np.clip(colors, 0.0, 1.0)).round().astype(np.uint8)
