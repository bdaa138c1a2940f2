"""Unseen splits for any environment with image observations."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen._checks import as_number, check_choice
from sb3_visgen._images import ONLY_KEY, ImageShape, image_shapes, space_entries
from sb3_visgen.envs._backgrounds import Backgrounds
from sb3_visgen.envs._colors import waves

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
STRENGTHS = (0.3, 0.6, 1.0)


class _Frames:
    """Converts one image observation to and from (frames, height, width, channels) in [0, 1]."""

    def __init__(self, space: Any, shape: ImageShape, value_range: tuple[float, float] | None) -> None:
        self._shape = shape
        self._channels = shape.frame_channels()
        self.n_frames = shape.channels // self._channels
        self.n_colors = 3 if self._channels == 4 else self._channels  # Depth stays as it is.
        self.frame_shape = (shape.height, shape.width, self.n_colors)
        low, high = (self._split(bound)[..., : self.n_colors] for bound in (space.low, space.high))
        self._low, self._high = value_range or (float(low.min()), float(high.max()))
        if not self._high - self._low < 2**24:
            raise ValueError(f"Cannot tell black and white from the bounds of {space}. Set `value_range`.")

    def apply(self, image: np.ndarray, effect: Effect, step: int) -> np.ndarray:
        frames = self._split(image)
        for age, frame in zip(range(self.n_frames - 1, -1, -1), frames, strict=True):
            colors = frame[..., : self.n_colors]
            unit = ((colors.astype(float) - self._low) / (self._high - self._low)).clip(0.0, 1.0)
            changed = self._low + (self._high - self._low) * effect(unit, max(step - age, 0)).clip(0.0, 1.0)
            colors[:] = changed.round() if np.issubdtype(frames.dtype, np.integer) else changed
        return self._join(frames)

    def _split(self, image: np.ndarray) -> np.ndarray:
        planes = self._shape.to_planes(th.from_numpy(np.array(image)[None]))
        return planes.unflatten(1, (-1, self._channels))[0].movedim(1, -1).numpy()

    def _join(self, frames: np.ndarray) -> np.ndarray:
        return self._shape.from_planes(th.from_numpy(frames).movedim(-1, 1).flatten(0, 1)[None])[0].numpy()


class VisualShift(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Change how an environment's image observations look, and nothing else. Each episode draws its own change.

    A frame keeps its look as it moves through a stack, and a seed gives the same episodes as without the wrapper.

    :param env: An environment with an image, a stack of them, or a Dict that holds some
    :param shift: ``color``, ``lighting``, ``noise``, ``blur`` or ``overlay``
    :param strength: From 0 (no change) to 1
    :param backgrounds: A folder of videos or photos for ``overlay``. By default it is a drifting texture.
    :param channels_first: As in ``VisGenExtractor``
    :param frame_channels: As in ``VisGenExtractor``
    :param image_keys: As in ``VisGenExtractor``
    :param value_range: The values of black and white. By default, the bounds of the space.
    """

    def __init__(
        self,
        env: gym.Env,
        shift: str,
        strength: float = 0.5,
        backgrounds: str | os.PathLike | None = None,
        channels_first: bool | None = None,
        frame_channels: int | None = None,
        image_keys: Sequence[str] | None = None,
        value_range: tuple[float, float] | None = None,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name not in ("self", "env")}
        gym.utils.RecordConstructorArgs.__init__(self, **arguments)
        gym.Wrapper.__init__(self, env)
        check_choice("shift", shift, SHIFTS)
        self.shift = shift
        self.strength = as_number("strength", strength, high=1.0)
        self._backgrounds = None if backgrounds is None else Backgrounds(backgrounds)
        entries = space_entries(env.observation_space)
        shapes = image_shapes(env.observation_space, channels_first, frame_channels, image_keys)
        self._images = {key: _Frames(entries[key], shape, value_range) for key, shape in shapes.items()}
        if not self._images:
            raise ValueError(f"Found no image in {env.observation_space}. Name one in `image_keys`.")
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng([seed, SHIFTS.index(self.shift) + 1])
        self._step = 0
        self._effects = {key: self._draw_effect(frames) for key, frames in self._images.items() if self.strength}
        return self._apply(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, *rest = self.env.step(action)
        self._step += 1
        return self._apply(observation), *rest  # type: ignore[return-value]

    def _draw_effect(self, frames: _Frames) -> Effect:
        rng, size = self._rng, frames.frame_shape[:2]
        if self.shift != "overlay":
            return _EFFECTS[self.shift](frames.frame_shape, self.strength, rng)
        if self._backgrounds is None:
            return _overlay(_drifting_waves(*size, rng), self.strength, frames.n_frames)
        clip = self._backgrounds.play(int(rng.integers(len(self._backgrounds))), *size, rng)
        return _overlay(clip, self.strength, frames.n_frames)

    def _apply(self, observation: Any) -> Any:
        is_dict = isinstance(self.observation_space, spaces.Dict)
        entries = dict(observation) if is_dict else {ONLY_KEY: observation}
        for key, effect in self._effects.items():
            entries[key] = self._images[key].apply(entries[key], effect, self._step)
        return entries if is_dict else entries[ONLY_KEY]


def shift_grid(shifts: Sequence[str], strengths: Sequence[float]) -> dict[str, tuple[str, float]]:
    return {f"{shift}_{strength:g}": (shift, strength) for shift in shifts for strength in strengths}


def shifted_envs(
    make_env: Callable[[], gym.Env],
    shifts: Sequence[str] = SHIFTS,
    strengths: Sequence[float] = STRENGTHS,
    **kwargs: Any,
) -> dict[str, gym.Env]:
    """
    Make ``{"train": env, "color_0.3": ..., ...}`` for ``evaluate_generalization``.

    :param make_env: Returns a new instance of your environment
    :param shifts: Which of :class:`VisualShift`'s changes
    :param strengths: The strengths of each
    :param kwargs: Further arguments of :class:`VisualShift`
    """
    grid = shift_grid(shifts, strengths)
    return {"train": make_env(), **{name: VisualShift(make_env(), *setting, **kwargs) for name, setting in grid.items()}}
