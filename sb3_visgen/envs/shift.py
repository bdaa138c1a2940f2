"""Unseen splits for any environment with image observations."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th

from sb3_visgen.common.checks import as_number, check_choice, own_arguments
from sb3_visgen.common.images import MAX_RANGE, ImageShape, image_shapes
from sb3_visgen.common.observations import from_entries, to_entries
from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.envs.effects import SHIFTS, Effect, draw_effect

STRENGTHS = (0.3, 0.6, 1.0)


class _Frames:
    """Converts one image observation to and from (frames, height, width, channels) in [0, 1]."""

    def __init__(self, shape: ImageShape, value_range: tuple[float, float] | None) -> None:
        self._shape = shape
        self._channels = shape.frame_channels()
        self.n_frames = shape.channels // self._channels
        self.n_colors = 3 if self._channels == 4 else self._channels  # Depth stays as it is.
        self.frame_shape = (shape.height, shape.width, self.n_colors)
        value_range = value_range or shape.black_and_white(self._channels)
        if value_range is None or not value_range[1] - value_range[0] < MAX_RANGE:
            raise ValueError(f"Cannot tell black and white from the bounds of {shape.space}. Set `value_range`.")
        self._low, self._high = value_range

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
        gym.utils.RecordConstructorArgs.__init__(self, **own_arguments(locals(), "env"))
        gym.Wrapper.__init__(self, env)
        check_choice("shift", shift, SHIFTS)
        self.shift = shift
        self.strength = as_number("strength", strength, high=1.0)
        self._backgrounds = None if backgrounds is None else Backgrounds(backgrounds)
        shapes = image_shapes(env.observation_space, channels_first, frame_channels, image_keys)
        self._images = {key: _Frames(shape, value_range) for key, shape in shapes.items()}
        if not self._images:
            raise ValueError(f"Found no image in {env.observation_space}. Name one in `image_keys`.")
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng([seed, SHIFTS.index(self.shift) + 1])
        self._step = 0
        self._effects = {
            key: draw_effect(self.shift, self.strength, frames.frame_shape, frames.n_frames, self._backgrounds, self._rng)
            for key, frames in self._images.items()
            if self.strength
        }
        return self._apply(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, *rest = self.env.step(action)
        self._step += 1
        return self._apply(observation), *rest  # type: ignore[return-value]

    def _apply(self, observation: Any) -> Any:
        entries = to_entries(observation)
        for key, effect in self._effects.items():
            entries[key] = self._images[key].apply(entries[key], effect, self._step)
        return from_entries(entries, observation)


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
    :return: An env for each name
    """
    grid = shift_grid(shifts, strengths)
    return {"train": make_env(), **{name: VisualShift(make_env(), *setting, **kwargs) for name, setting in grid.items()}}
