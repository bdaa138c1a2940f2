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
from sb3_visgen.envs.effects import ALL_SHIFTS, CAMERA_SHIFTS, SHIFTS, Effect, ShiftFunction, draw_effect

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

    def apply(self, image: np.ndarray, effect: Effect, step: int, moves: bool) -> np.ndarray:
        frames = self._split(image)
        for age, frame in zip(range(self.n_frames - 1, -1, -1), frames, strict=True):
            part = frame if moves else frame[..., : self.n_colors]
            unit = part if moves else ((part.astype(float) - self._low) / (self._high - self._low)).clip(0.0, 1.0)
            if (changed := effect(unit, max(step - age, 0))).shape != unit.shape:
                raise ValueError(f"A shift must return a frame of the shape {unit.shape} that it gets, not {changed.shape}.")
            changed = changed if moves else self._low + (self._high - self._low) * changed.clip(0.0, 1.0)
            part[:] = changed.round() if np.issubdtype(frames.dtype, np.integer) else changed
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
    :param shift: ``color``, ``lighting``, ``noise``, ``blur``, ``overlay``, ``rotate``, ``translate``, ``zoom``,
        ``perspective``, ``background``, or your own ``function(frame, strength, rng)``. That gets and returns floats in
        [0, 1] as (height, width, colours), and its generator repeats its draws for a whole episode.
    :param strength: From 0 (no change) to 1
    :param backgrounds: A folder of videos or photos for ``overlay`` and ``background``. By default it is a drifting texture.
    :param channels_first: As in ``VisGenExtractor``
    :param frame_channels: As in ``VisGenExtractor``
    :param image_keys: As in ``VisGenExtractor``
    :param value_range: The values of black and white. By default, the bounds of the space.
    :param mask: For ``background``, the newest frame's segmentation: a key of ``info`` or of the observation, or a
        function of a frame
    :param background_ids: The values of that segmentation which mean background
    """

    def __init__(
        self,
        env: gym.Env,
        shift: str | ShiftFunction,
        strength: float = 0.5,
        backgrounds: str | os.PathLike | None = None,
        channels_first: bool | None = None,
        frame_channels: int | None = None,
        image_keys: Sequence[str] | None = None,
        value_range: tuple[float, float] | None = None,
        mask: str | Callable[[np.ndarray], np.ndarray] | None = None,
        background_ids: Sequence[int] = (0,),
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, **own_arguments(locals(), "env"))
        gym.Wrapper.__init__(self, env)
        if not callable(shift):
            check_choice("shift", shift, ALL_SHIFTS)
        if shift == "background" and mask is None:
            raise ValueError("The `background` shift needs a `mask`. Without a segmentation, use `overlay`.")
        self.shift, self._mask, self._background_ids = shift, mask if shift == "background" else None, background_ids
        self.strength = as_number("strength", strength, high=1.0)
        self.visual_shift = _name(shift, self.strength)
        self._backgrounds = None if backgrounds is None else Backgrounds(backgrounds)
        shapes = image_shapes(env.observation_space, channels_first, frame_channels, image_keys)
        self._images = {key: _Frames(shape, value_range) for key, shape in shapes.items() if key != mask}
        if not self._images:
            raise ValueError(f"Found no image in {env.observation_space}. Name one in `image_keys`.")
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng([seed, 0 if callable(self.shift) else ALL_SHIFTS.index(self.shift) + 1])
        self._step = 0
        self._masks: dict[int, np.ndarray] = {}
        self._effects = {
            key: draw_effect(
                self.shift,
                self.strength,
                frames.frame_shape,
                frames.n_frames,
                self._backgrounds,
                self._is_background,
                self._rng,
            )
            for key, frames in self._images.items()
            if self.strength
        }
        return self._apply(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step += 1
        return self._apply(observation, info), reward, terminated, truncated, info

    def _is_background(self, frame: np.ndarray, time: int) -> np.ndarray:
        segmentation = np.squeeze(self._mask(frame) if callable(self._mask) else self._masks[time])
        if segmentation.ndim == 3:  # A stack of them
            segmentation = segmentation[-1] if segmentation.shape[1:] == frame.shape[:2] else segmentation[..., -1]
        if segmentation.shape != frame.shape[:2]:
            raise ValueError(f"The `mask` must have the frame's size {frame.shape[:2]}, got {segmentation.shape}.")
        return np.isin(segmentation, self._background_ids)[..., None]

    def _apply(self, observation: Any, info: dict[str, Any]) -> Any:
        entries = to_entries(observation)
        if isinstance(self._mask, str):
            check_choice("`mask` key", self._mask, info | entries)
            self._masks[self._step] = np.array((info | entries)[self._mask])
            self._masks.pop(self._step - max(frames.n_frames for frames in self._images.values()), None)
        for key, effect in self._effects.items():
            entries[key] = self._images[key].apply(entries[key], effect, self._step, self.shift in CAMERA_SHIFTS)
        return from_entries(entries, observation)


def _name(shift: str | ShiftFunction, strength: float) -> str:
    return f"{shift if isinstance(shift, str) else getattr(shift, '__name__', type(shift).__name__)}_{strength:g}"


def shift_grid(shifts: Sequence[str | ShiftFunction], strengths: Sequence[float]) -> dict[str, tuple[Any, float]]:
    if len({_name(shift, 0) for shift in shifts}) < len(set(shifts)):
        raise ValueError("Two shifts have the same name. Give each function its own.")
    return {_name(shift, strength): (shift, strength) for shift in shifts for strength in strengths}


def shifted_envs(
    make_env: Callable[[], gym.Env],
    shifts: Sequence[str | ShiftFunction] = SHIFTS,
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
