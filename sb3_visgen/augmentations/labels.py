"""What an augmented image should look like once it is repaired, where its background is, and how it has moved."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch as th

from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.background import Background
from sb3_visgen.augmentations.base import Augmentation, parts_of
from sb3_visgen.augmentations.compose import apply_in_turn, build, keep_geometry, move_mask_in_turn
from sb3_visgen.augmentations.geometric import pixel_places
from sb3_visgen.observations.entries import from_entries, to_entries
from sb3_visgen.observations.scale import ColorScale


def _background_finder(steps: Sequence[Augmentation], frame_channels: int) -> Any:
    """The first background among the steps, or else one with the default options."""
    backgrounds = [part for part in parts_of(steps) if isinstance(part, Background)]
    return (backgrounds or build(Background, frame_channels, steps[0].rng))[0]


class ImageLabels:
    """Labels the colour images of raw observations."""

    def __init__(self, augmenter: ObservationAugmenter) -> None:
        self._augmenter = augmenter
        images = {key: image for key, image, _ in augmenter.by_image() if image.shape.n_colors}
        self._moves = {key: keep_geometry(image.steps) for key, image in images.items()}
        self._finders = {key: _background_finder(image.steps, image.shape.frame_channels) for key, image in images.items()}

    def __call__(
        self, observations: Any, draws: Sequence[th.Tensor], info: Mapping[str, Any]
    ) -> tuple[Any, dict[str, th.Tensor]]:
        """The observations after only the steps that move pixels (none without ``draws``), and their backgrounds."""
        entries, backgrounds = to_entries(observations), {}
        segmentation = self._augmenter.segmentation(entries, info)
        for key, image, image_draws in self._augmenter.by_image(draws):
            if key not in self._moves:
                continue
            x = image.to_unit(entries[key])
            mask = image.mask(x, segmentation)
            if image_draws:
                x = apply_in_turn(self._moves[key], x, image_draws)
                mask = None if mask is None else move_mask_in_turn(image.steps, mask, image_draws)
            entries[key] = image.from_unit(x)
            if image.scale is None:  # No step changes colours, so they are still on their own scale.
                black, white = image.shape.black_and_white() or (0, 1)
                x = ColorScale(image.shape, black, white).to_unit(x.float())
            finder = self._finders[key]
            backgrounds[key] = finder.find(x, finder.sample(len(x)), mask)
        return from_entries(entries, observations), backgrounds

    def origins(self, draws: Sequence[th.Tensor], device: th.device) -> dict[str, th.Tensor]:
        """For each pixel, its (x, y) before it moved, in pixels from the centre. NaN where it came from beyond the edge."""
        origins = {}
        for key, image, image_draws in self._augmenter.by_image(draws):
            if key not in self._moves:
                continue
            size = image.shape.height, image.shape.width
            places = pixel_places(*size).to(device) * min(size) / 2
            moved = apply_in_turn(self._moves[key], places.expand(len(image_draws[0]), -1, -1, -1), image_draws)
            edge = places[:, :, -1:, -1:] - 0.01  # What lies beyond it repeats it.
            is_inside = (moved.abs() < edge).all(1, keepdim=True)
            origins[key] = moved.where(is_inside, th.nan)
        return origins
