"""The changes that ``VisualShift`` makes to a frame."""

from collections.abc import Callable, Iterator

import numpy as np

from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.envs.colors import waves

# Changes one (height, width, channels) frame in [0, 1], given its number within the episode.
Effect = Callable[[np.ndarray, int], np.ndarray]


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


def _drifting_waves(height: int, width: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    texture, velocity = 255 * waves(height, width, rng), rng.choice([-2, -1, 1, 2], 2)
    while True:
        yield (texture := np.roll(texture, velocity, axis=(0, 1)))


def _overlay(clip: Iterator[np.ndarray], strength: float, n_frames: int) -> Effect:
    recent: dict[int, np.ndarray] = {}

    def effect(frame: np.ndarray, time: int) -> np.ndarray:
        if time not in recent:
            recent[time] = next(clip) / 255
            recent.pop(time - n_frames, None)
        image = recent[time] if frame.shape[2] == 3 else recent[time].mean(2, keepdims=True)
        return frame + 0.6 * strength * (image - frame)

    return effect


_EFFECTS = {"color": _color, "lighting": _lighting, "noise": _noise, "blur": _blur}
SHIFTS = (*_EFFECTS, "overlay")


def draw_effect(
    shift: str,
    strength: float,
    shape: tuple[int, int, int],
    n_frames: int,
    backgrounds: Backgrounds | None,
    rng: np.random.Generator,
) -> Effect:
    """One episode's change, for stacks of ``n_frames`` frames of this shape."""
    if shift != "overlay":
        return _EFFECTS[shift](shape, strength, rng)
    if backgrounds is None:
        return _overlay(_drifting_waves(*shape[:2], rng), strength, n_frames)
    return _overlay(backgrounds.play(int(rng.integers(len(backgrounds))), *shape[:2], rng), strength, n_frames)
