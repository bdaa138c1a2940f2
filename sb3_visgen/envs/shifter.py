"""Apply one of ``VisualShift``'s changes to the observations of an episode."""

import copy
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th

from sb3_visgen.adapters.specs import env_spec
from sb3_visgen.checks import as_number, check_choice
from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.envs.effects import ALL_SHIFTS, CAMERA_SHIFTS, Effect, ShiftFunction, draw_camera, draw_effect
from sb3_visgen.observations.color_check import ColorCheck
from sb3_visgen.observations.entries import from_entries, to_entries
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.pictures import join_frames, split_frames

Mask = str | Callable[[np.ndarray], np.ndarray] | None


def shift_name(shift: str | ShiftFunction, strength: float) -> str:
    return f"{shift if isinstance(shift, str) else getattr(shift, '__name__', type(shift).__name__)}_{strength:g}"


class Shifter:
    """What all episodes of a shift share. The arguments are those of ``VisualShift``."""

    def __init__(
        self,
        env: Any,
        shift: str | ShiftFunction,
        strength: float,
        backgrounds: str | os.PathLike | None,
        mask: Mask,
        background_ids: Sequence[int],
        **layout: Any,
    ) -> None:
        if not callable(shift):
            check_choice("shift", shift, ALL_SHIFTS)
        if shift == "background" and mask is None:
            raise ValueError("The `background` shift needs a `mask`. Without a segmentation, use `overlay`.")
        self.shift = shift
        self.mask = mask if shift == "background" else None
        self.background_ids = background_ids
        self.strength = as_number("strength", strength, high=1.0)
        self.name = shift_name(shift, self.strength)
        self.backgrounds = None if backgrounds is None else Backgrounds(backgrounds)
        self.moves = shift in CAMERA_SHIFTS
        self.spec = env_spec(env, layout, mask)
        if not self.spec.images:
            raise ValueError(f"Found no image in {self.spec.space}. Name one in `image_keys`.")
        # The images that this shift changes
        self.images = self.spec.images if self.moves else self.spec.color_images
        if not self.images:
            warnings.warn(
                f"The observation has depth or segmentations but no colour, so only {', '.join(CAMERA_SHIFTS)} change it.",
                stacklevel=1,
            )
        self.checks: dict[str, ColorCheck] = {}
        if not self.moves:
            for key, image in self.images.items():
                image.warn_if_ambiguous()
                self.checks[key] = ColorCheck(image, image.color_range())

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
        if shifter.strength:
            self._effects = self._draw_movements(rng) if shifter.moves else self._draw_color_changes(rng)

    def _draw_movements(self, rng: np.random.Generator) -> dict[str, Effect]:
        """Images that must stay aligned repeat the draws of the first."""
        shifter, rng_at_start = self._shifter, copy.deepcopy(rng)
        effects = {}
        for key, image in shifter.images.items():
            effects[key] = draw_camera(str(shifter.shift), _frame_size(image), shifter.strength, rng)
            if shifter.spec.moves_together:
                rng = copy.deepcopy(rng_at_start)
        return effects

    def _draw_color_changes(self, rng: np.random.Generator) -> dict[str, Effect]:
        shift, strength, backgrounds = self._shifter.shift, self._shifter.strength, self._shifter.backgrounds
        return {
            key: draw_effect(shift, strength, _frame_size(image), image.n_frames, backgrounds, self._is_background, rng)
            for key, image in self._shifter.images.items()
        }

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        self._step += 1
        entries, shifter = to_entries(observation), self._shifter
        if isinstance(shifter.mask, str) and self._effects:
            check_choice("`mask` key", shifter.mask, info | entries)
            self._masks[self._step] = np.array((info | entries)[shifter.mask])
            longest_stack = max(image.n_frames for image in shifter.images.values())
            self._masks.pop(self._step - longest_stack, None)
        for key, effect in self._effects.items():
            entries[key] = self._apply(effect, shifter.images[key], entries[key])
        return from_entries(entries, observation)

    def _apply(self, effect: Effect, image: ImageSpec, values: np.ndarray) -> np.ndarray:
        frames = split_frames(np.array(values), image)
        if not self._shifter.moves:
            if np.isnan(frames[..., : image.n_colors]).any():
                raise ValueError(f"The env has given NaN among the colours of {image.key!r}.")
            self._shifter.checks[image.key](th.from_numpy(np.array(values, np.float32))[None])
        for time, frame in enumerate(frames, self._step + 1 - len(frames)):
            if time < 0 and not frame.any():  # A stack that is padded with zeros stays so.
                continue
            if self._shifter.moves:
                part, changed = frame, effect(frame, 0)
            else:
                part = frame[..., : image.n_colors]
                changed = _recolor(part, effect, max(time, 0), *image.color_range())
            part[:] = changed.round() if np.issubdtype(frames.dtype, np.integer) else changed
        return join_frames(frames, image)

    def _is_background(self, frame: np.ndarray, time: int) -> np.ndarray:
        mask = self._shifter.mask
        segmentation = np.squeeze(mask(frame) if callable(mask) else self._masks[time])
        if segmentation.ndim == 3:  # A stack of them
            segmentation = segmentation[-1] if segmentation.shape[1:] == frame.shape[:2] else segmentation[..., -1]
        if segmentation.shape != frame.shape[:2]:
            raise ValueError(f"The `mask` must have the frame's size {frame.shape[:2]}, got {segmentation.shape}.")
        return np.isin(segmentation, self._shifter.background_ids)[..., None]


def _frame_size(image: ImageSpec) -> tuple[int, int, int]:
    return image.height, image.width, image.n_colors


def _recolor(colors: np.ndarray, effect: Effect, time: int, black: float, white: float) -> np.ndarray:
    """Effects work in [0, 1]. Whatever lies a little past black or white, such as a sensor's noise, is put back afterwards."""
    unit = (colors.astype(float) - black) / (white - black)
    inside = unit.clip(0.0, 1.0)
    beyond = unit - inside
    if (changed := effect(inside, time)).shape != unit.shape:
        raise ValueError(f"A shift must return a frame of the shape {unit.shape} that it gets, not {changed.shape}.")
    return black + (white - black) * (changed.clip(0.0, 1.0) + beyond)
