"""The changes that ``VisualShift`` makes to a frame."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import ndimage

from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.envs.colors import waves

# Changes one (height, width, channels) frame in [0, 1], given its number within the episode.
Effect = Callable[[np.ndarray, int], np.ndarray]

_MAX_OBJECTS = 4


def _color(shape: tuple[int, int, int], strength: float, rng: np.random.Generator) -> Effect:
    mix = np.eye(shape[2]) + rng.normal(0.0, 0.4 * strength, (shape[2], shape[2]))
    offset = rng.normal(0.0, 0.15 * strength, shape[2])
    return lambda frame, _: (frame - 0.5) @ mix + 0.5 + offset


def _lighting(shape: tuple[int, int, int], strength: float, rng: np.random.Generator) -> Effect:
    grid = np.mgrid[: shape[0], : shape[1]].transpose(1, 2, 0) / shape[:2] - 0.5
    gain = np.exp(strength * (rng.uniform(-1, 1) + grid @ rng.uniform(-1.5, 1.5, (2, 1))))
    gamma = np.exp(0.7 * strength * rng.uniform(-1, 1))
    return lambda frame, _: gain * frame**gamma


def _noise(shape: tuple[int, int, int], strength: float, rng: np.random.Generator) -> Effect:
    seed = int(rng.integers(2**63))
    return lambda frame, time: frame + np.random.default_rng([seed, time]).normal(0.0, 0.2 * strength, shape)


def _blur(shape: tuple[int, int, int], strength: float, rng: np.random.Generator) -> Effect:
    sigma = 0.04 * strength * min(shape[:2])
    kernels = [np.exp(-0.5 * (np.subtract.outer(np.arange(n), np.arange(n)) / sigma) ** 2) for n in shape[:2]]
    down, across = (kernel / kernel.sum(1, keepdims=True) for kernel in kernels)
    return lambda frame, _: (down @ frame.transpose(2, 0, 1) @ across.T).transpose(1, 2, 0)


def _coverage(offsets: np.ndarray, normals: np.ndarray, radius: float) -> np.ndarray:
    """The share of each pixel that is inside all sides of a polygon."""
    return (radius + 0.5 - (offsets / normals).real.max(2, keepdims=True)).clip(0, 1)


def _objects(shape: tuple[int, int, int], strength: float, rng: np.random.Generator) -> Effect:
    """Shaded polygons that cast shadows. They are unlike the flat boxes and ellipses that ``Clutter`` trains against."""
    height, width, n_colors = shape
    places, light = np.arange(width) + 1j * np.arange(height)[:, None], np.exp(2j * np.pi * rng.random())
    kept, painted = np.ones((height, width, 1)), np.zeros(shape)
    for across, down, size, turn, kind, *color in rng.random((_MAX_OBJECTS, 8))[: math.ceil(_MAX_OBJECTS * strength)]:
        radius, n_sides = (0.04 + 0.05 * size) * min(height, width), (3, 5, 6)[int(3 * kind)]
        normals = np.exp(2j * np.pi * (turn + np.arange(n_sides) / n_sides))
        offsets = (places - complex(across * width, down * height))[..., None]
        body, shadow = _coverage(offsets, normals, radius), _coverage(offsets + 0.5 * radius * light, normals, radius)
        shade = (0.75 + 0.25 * (offsets / light).real / radius).clip(0.3, 1)
        through = (1 - body) * (1 - 0.4 * shadow)
        kept, painted = kept * through, painted * through + body * shade * color[:n_colors]
    return lambda frame, _: kept * frame + painted


def _drifting_waves(height: int, width: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    texture, velocity = 255 * waves(height, width, rng), rng.choice([-2, -1, 1, 2], 2)
    while True:
        texture = np.roll(texture, velocity, axis=(0, 1))
        yield texture


def _blend(clip: Iterator[np.ndarray], weights: Callable[[np.ndarray, int], Any], n_frames: int) -> Effect:
    recent: dict[int, np.ndarray] = {}

    def effect(frame: np.ndarray, time: int) -> np.ndarray:
        if time not in recent:
            recent[time] = next(clip) / 255
            recent.pop(time - n_frames, None)
        image = recent[time] if frame.shape[2] == 3 else recent[time].mean(2, keepdims=True)
        return frame + weights(frame, time) * (image - frame)

    return effect


def _moved(shift: str, places: np.ndarray, amount: float, direction: complex, strength: float) -> np.ndarray:
    """Where each pixel comes from. Places are complex numbers, with 0 at the frame's centre."""
    if shift == "rotate":
        return places * np.exp(1j * amount * np.pi / 4)
    if shift == "zoom":
        return places * 1.4**amount
    if shift == "perspective":
        return places / (1 + 0.3 * amount * (places * direction).real / abs(places[0, 0]))
    side = min(places.shape)
    if shift == "translate":
        return places + 0.15 * side * amount * direction
    bumped = places * np.exp(1j * amount * np.pi / 36) * 1.05 ** (strength * direction.imag)
    return bumped + 0.08 * side * amount * direction


def draw_camera(shift: str, shape: tuple[int, int, int], strength: float, rng: np.random.Generator) -> Effect:
    """
    One episode's movement of whole frames, in any units. The strength sets how far, and the draw only in which direction.

    ``shape`` counts the colours. Further channels take their nearest pixel, as a mean of two depths or ids would be neither.
    """
    amount, direction = strength * rng.choice([-1, 1]), np.exp(2j * np.pi * rng.random())
    height, width, n_colors = shape
    centre = complex(width - 1, height - 1) / 2
    places = np.arange(width) + 1j * np.arange(height)[:, None] - centre
    sources = centre + _moved(shift, places, amount, direction, strength)
    rows = sources.imag.round().clip(0, height - 1).astype(int)
    columns = sources.real.round().clip(0, width - 1).astype(int)

    def effect(frame: np.ndarray, time: int) -> np.ndarray:
        colors = frame[..., :n_colors].transpose(2, 0, 1).astype(float)
        moved = [ndimage.map_coordinates(plane, [sources.imag, sources.real], order=1, mode="nearest") for plane in colors]
        return np.dstack([*moved, frame[rows, columns, n_colors:]])

    return effect


_EFFECTS = {"color": _color, "lighting": _lighting, "noise": _noise, "blur": _blur, "objects": _objects}
# Those of the default grid
SHIFTS = ("color", "lighting", "noise", "blur", "overlay", "objects", "bump")
CAMERA_SHIFTS = ("rotate", "translate", "zoom", "perspective", "bump")
# A shift's place here seeds its draws, so a new one goes at the end.
ALL_SHIFTS = (
    "color",
    "lighting",
    "noise",
    "blur",
    "overlay",
    "rotate",
    "translate",
    "zoom",
    "perspective",
    "background",
    "objects",
    "bump",
)
# A user's own change: of a frame, a strength and a generator
ShiftFunction = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


def draw_effect(
    shift: str | ShiftFunction,
    strength: float,
    shape: tuple[int, int, int],
    n_frames: int,
    backgrounds: Backgrounds | None,
    is_background: Effect,
    rng: np.random.Generator,
) -> Effect:
    """One episode's change of colours, for stacks of ``n_frames`` frames of this shape."""
    if callable(shift):
        seed = int(rng.integers(2**63))
        return lambda frame, _: np.asarray(shift(frame, strength, np.random.default_rng(seed)))
    if shift in _EFFECTS:
        return _EFFECTS[shift](shape, strength, rng)
    if backgrounds is None:
        clip = _drifting_waves(*shape[:2], rng)
    else:
        clip = backgrounds.play(int(rng.integers(len(backgrounds))), *shape[:2], rng)
    if shift == "overlay":
        return _blend(clip, lambda frame, time: 0.6 * strength, n_frames)
    return _blend(clip, lambda frame, time: strength * is_background(frame, time), n_frames)
