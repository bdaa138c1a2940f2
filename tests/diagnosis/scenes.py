"""Drawn scenes with no symmetry, as frames of (n, 3, height, width)."""

import numpy as np
import torch as th
import torch.nn.functional as F

COLORS = [(0.2, 0.35, 0.6), (0.7, 0.5, 0.3), (0.9, 0.9, 0.8), (0.1, 0.5, 0.2), (0.9, 0.2, 0.1)]
OTHER_COLORS = [(0.8, 0.8, 0.7), (0.2, 0.3, 0.2), (0.5, 0.2, 0.5), (0.4, 0.4, 0.4), (0.1, 0.1, 0.1)]


def table(seed, colors=COLORS, n=40, size=(64, 64), wide=1.0, tall=1.0):
    """A ball wanders over a table, by a window and a plant. The camera sees so many times its usual width and height."""
    y, x = np.meshgrid(tall * np.linspace(-1, 1, size[0]), wide * np.linspace(-1, 1, size[1]), indexing="ij")
    parts = np.zeros((n, *size), int)
    parts[:, (y > 0.1) & (y < 0.65) & (np.abs(x - 0.1) < 0.4 + 0.4 * y)] = 1
    parts[:, (np.abs(x + 0.4) < 0.25) & (np.abs(y + 0.45) < 0.15)] = 2
    parts[:, np.hypot(x - 0.45, y + 0.25) < 0.17] = 3
    for frame, (across, down) in zip(parts, np.random.default_rng(seed).uniform(-0.3, 0.3, (n, 2)), strict=True):
        frame[np.hypot(x - across, y - 0.35 - down / 2) < 0.09] = 4
    return th.tensor(colors)[th.from_numpy(parts)].permute(0, 3, 1, 2)


def travelling(seed, n=40):
    """Views from anywhere along a strip of random blocks."""
    strip = F.interpolate(th.rand(1, 3, 6, 24, generator=th.Generator().manual_seed(0)), (64, 256))[0]
    return th.stack([strip[:, :, left : left + 64] for left in np.random.default_rng(seed).integers(192, size=n)])


def stretched(frames, size=(64, 64)):
    return F.interpolate(frames, size, mode="bilinear", antialias=True)
