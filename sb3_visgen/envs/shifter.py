"""Apply one of ``VisualShift``'s changes to the observations of an episode."""

import copy
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.checks import as_number, check_choice
from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.envs.effects import ALL_SHIFTS, CAMERA_SHIFTS, Effect, ShiftFunction, draw_camera, draw_effect
from sb3_visgen.observations.color_check import ColorCheck
from sb3_visgen.observations.entries import from_entries, to_entries
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.pictures import join_frames, split_frames
from sb3_visgen.observations.spec import ObservationSpec

Mask = str | Callable[[np.ndarray], np.ndarray] | None


def shift_name(shift: str | ShiftFunction, strength: float) -> str:
    return f"{shift if isinstance(shift, str) else getattr(shift, '__name__', type(shift).__name__)}_{strength:g}"


class Shifter:
    """What all episodes of a shift share. The arguments are those of ``VisualShift``."""

    def __init__(
        self,
        space: spaces.Space,
        shift: str | ShiftFunction,
        strength: float,
        backgrounds: str | os.PathLike | None,
        mask: Mask,
        background_ids: Sequence[int],
        layout: Mapping[str, Any],
    ) -> None:
        if not callable(shift):
            check_choice("shift", shift, ALL_SHIFTS)
        if shift == "background" and mask is None:
            raise ValueError("The `background` shift needs a `mask`. Without a segmentation, use `overlay`.")
        self.shift, self.mask, self.background_ids = shift, mask if shift == "background" else None, background_ids
        self.strength = as_number("strength", strength, high=1.0)
        self.name = shift_name(shift, self.strength)
        self.backgrounds = None if backgrounds is None else Backgrounds(backgrounds)
        self.moves = shift in CAMERA_SHIFTS
        self.spec = ObservationSpec.infer(space, **layout, mask=mask)
        shapes = self.spec.images
        if not shapes:
            raise ValueError(f"Found no image in {space}. Name one in `image_keys`.")
        self.shapes = {key: shape for key, shape in shapes.items() if self.moves or shape.n_colors}
        if not self.shapes:
            warnings.warn(
                f"The observation has depth or segmentations but no colour, so only {', '.join(CAMERA_SHIFTS)} change it.",
                stacklevel=1,
            )
        self.checks: dict[str, ColorCheck] = {}
        for key, shape in () if self.moves else self.shapes.items():
            shape.warn_if_ambiguous()
            self.checks[key] = ColorCheck(shape, shape.color_range())

    def generator(self, seed: int | None) -> np.random.Generator:
        """The source of an env's draws, which is apart from the env's own."""
        number = 0 if callable(self.shift) else ALL_SHIFTS.index(self.shift) + 1
        return np.random.default_rng(None if seed is None else [seed, number])


class ShiftedEpisode:
    """Draws one change, and is then called with each observation of an episode in turn, and its ``info``."""

    def __init__(self, shifter: Shifter, rng: np.random.Generator) -> None:
        self._shifter, self._step = shifter, -1
        self._masks: dict[int, np.ndarray] = {}
        self._effects: dict[str, Effect] = {}
        first_draw = copy.deepcopy(rng) if shifter.moves and shifter.spec.moves_together else None
        shift, strength = shifter.shift, shifter.strength
        for key, shape in shifter.shapes.items() if strength else ():
            size = (shape.height, shape.width, shape.n_colors)
            if shifter.moves:
                own = copy.deepcopy(first_draw) if first_draw and self._effects else rng
                self._effects[key] = draw_camera(str(shift), size, strength, own)
            else:
                clips = shape.n_frames, shifter.backgrounds, self._is_background
                self._effects[key] = draw_effect(shift, strength, size, *clips, rng)

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        self._step += 1
        entries, shifter = to_entries(observation), self._shifter
        if isinstance(shifter.mask, str) and self._effects:
            check_choice("`mask` key", shifter.mask, info | entries)
            self._masks[self._step] = np.array((info | entries)[shifter.mask])
            self._masks.pop(self._step - max(shape.n_frames for shape in shifter.shapes.values()), None)
        for key, effect in self._effects.items():
            entries[key] = self._apply(effect, shifter.shapes[key], entries[key])
        return from_entries(entries, observation)

    def _apply(self, effect: Effect, shape: ImageSpec, image: np.ndarray) -> np.ndarray:
        frames = split_frames(np.array(image), shape)
        if not self._shifter.moves:
            if np.isnan(frames[..., : shape.n_colors]).any():
                raise ValueError(f"The env has given NaN among the colours of {shape.key!r}.")
            self._shifter.checks[shape.key](th.from_numpy(np.array(image, np.float32))[None])
        for time, frame in enumerate(frames, self._step + 1 - len(frames)):
            if time < 0 and not frame.any():  # A stack that is padded with zeros stays so.
                continue
            part = frame if self._shifter.moves else frame[..., : shape.n_colors]
            changed = effect(part, 0) if self._shifter.moves else _recolor(part, effect, max(time, 0), *shape.color_range())
            part[:] = changed.round() if np.issubdtype(frames.dtype, np.integer) else changed
        return join_frames(frames, shape)

    def _is_background(self, frame: np.ndarray, time: int) -> np.ndarray:
        mask = self._shifter.mask
        segmentation = np.squeeze(mask(frame) if callable(mask) else self._masks[time])
        if segmentation.ndim == 3:  # A stack of them
            segmentation = segmentation[-1] if segmentation.shape[1:] == frame.shape[:2] else segmentation[..., -1]
        if segmentation.shape != frame.shape[:2]:
            raise ValueError(f"The `mask` must have the frame's size {frame.shape[:2]}, got {segmentation.shape}.")
        return np.isin(segmentation, self._shifter.background_ids)[..., None]


def _recolor(colors: np.ndarray, effect: Effect, time: int, black: float, white: float) -> np.ndarray:
    """Effects work in [0, 1]. Whatever lies a little past black or white, such as a sensor's noise, is put back afterwards."""
    unit = (colors.astype(float) - black) / (white - black)
    inside = unit.clip(0.0, 1.0)
    beyond = unit - inside
    if (changed := effect(inside, time)).shape != unit.shape:
        raise ValueError(f"A shift must return a frame of the shape {unit.shape} that it gets, not {changed.shape}.")
    return black + (white - black) * (changed.clip(0.0, 1.0) + beyond)
