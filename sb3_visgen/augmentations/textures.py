"""Paint random pictures. None is made by the generator of a test split."""

import numpy as np
from PIL import Image, ImageDraw

SIDE = 128


def dead_leaves(rng: np.random.Generator) -> Image.Image:
    """Overlapping polygons with power-law sizes, a simple model of the statistics of natural images."""
    base, spread = rng.uniform(20, 235, 3), rng.uniform(15, 90)
    image = Image.new("RGB", (SIDE, SIDE), tuple(base.astype(int).tolist()))
    draw = ImageDraw.Draw(image)
    n = int(rng.integers(10, 250))
    sizes = np.sort(SIDE * 0.04 / rng.uniform(0.003, 1, n) ** 0.6)[::-1]
    corners = rng.uniform(0, SIDE, (n, 1, 2)) + sizes[:, None, None] * rng.normal(size=(n, 4, 2))
    colors = (base + spread * (rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 3)))).clip(0, 255).astype(int)
    for polygon, color in zip(corners.reshape(n, 8).tolist(), colors.tolist(), strict=True):
        draw.polygon(polygon, fill=tuple(color))
    return image


def _colors(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From three standard normal values each. As in photos, brightness tends to vary more than hue."""
    mix = rng.normal(size=(3, 3)) * rng.uniform(0.05, 0.6) + np.array([[1.0], [0], [0]]) * rng.uniform(0.2, 1)
    base = rng.uniform(40, 215) + rng.uniform(10, 60) * rng.normal(size=3)
    return (base + rng.uniform(15, 75) * values @ mix).clip(0, 255).astype(np.uint8)


def _field(rng: np.random.Generator) -> np.ndarray:
    """Three planes of Gaussian noise whose power falls with frequency, beyond a random size of grain."""
    stretch = np.exp(rng.normal(0, 0.4))
    white = np.fft.rfft2(rng.normal(size=(3, SIDE, SIDE)))
    cutoff, falloff = 20 ** rng.random(), rng.uniform(1, 6)
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE) * stretch) * SIDE
    field = np.fft.irfft2(white / (1 + (frequency / cutoff) ** falloff)).transpose(1, 2, 0)
    return (field - field.mean((0, 1))) / field.std((0, 1))


def clouds(rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(_colors(_field(rng), rng))


def patches(rng: np.random.Generator) -> Image.Image:
    """Clouds with sharp edges."""
    field = _field(rng)
    sides = np.sign(field - rng.normal(0, 0.5, 3))
    return Image.fromarray(_colors(0.8 * sides + 0.2 * field, rng))


def clutter(rng: np.random.Generator) -> Image.Image:
    """Boxes, discs and thin lines on a smooth ground, as in a room."""
    image = Image.fromarray(_colors(rng.normal(size=(3, 3, 3)), rng)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    draw, n = ImageDraw.Draw(image), int(rng.integers(5, 120))
    sizes = np.sort(4 / rng.uniform(0.005, 1, n) ** 0.6)[::-1, None] * np.exp(rng.normal(0, 0.7, (n, 2)))
    for size, color in zip(sizes, _colors(rng.normal(size=(n, 3)), rng).tolist(), strict=True):
        centre, kind = rng.uniform(0, SIDE, 2), rng.random()
        corners = [*(centre - size / 2), *(centre + size / 2)]
        if kind < 0.55:
            draw.rectangle(corners, tuple(color))
        elif kind < 0.7:
            draw.ellipse(corners, tuple(color))
        else:
            draw.line([*centre, *(centre + 25 * rng.normal(size=2))], tuple(color), int(rng.integers(1, 4)))
    return image


def tiles(rng: np.random.Generator) -> Image.Image:
    """Tiles, bricks or stripes, seen at a slant."""
    y, x = np.meshgrid(*[np.linspace(-0.5, 0.5, SIDE)] * 2, indexing="ij")
    angle = rng.normal(0, 0.05) if rng.random() < 0.7 else rng.uniform(0, np.pi)
    depth = 1 + rng.uniform(-0.8, 0.8) * x + rng.uniform(-0.8, 0.8) * y
    n_columns, n_rows = 4 * 10 ** rng.random(2) * (rng.random(2) < 0.8)
    row = n_rows * (np.sin(angle) * x + np.cos(angle) * y) / depth + 0.5
    column = n_columns * (np.cos(angle) * x - np.sin(angle) * y) / depth + 0.5 + rng.choice([0, 0.5]) * np.floor(row)
    shades = rng.uniform(0, 0.8) * rng.normal(size=(8, 8, 3))[np.floor(row).astype(int) % 8, np.floor(column).astype(int) % 8]
    joints = (np.minimum(row % 1, column % 1) < rng.uniform(0.1, 0.4))[..., None] * rng.normal(0, 1.5, 3)
    return Image.fromarray(_colors(shades + joints + rng.uniform(0, 0.6) * _field(rng), rng))
