"""What an augmented image should look like once it is repaired, where its background is, and how it has moved."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch as th

from sb3_visgen.augmentations import Background
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.geometric import pixel_places
from sb3_visgen.augmentations.spec import keep_geometry, parts_of
from sb3_visgen.observations.entries import from_entries, to_entries
from sb3_visgen.observations.scale import ColorScale


class ImageLabels:
    """Labels the colour images of raw observations."""

    def __init__(self, augmenter: ObservationAugmenter) -> None:
        self._augmenter = augmenter
        self._moves = {key: keep_geometry(image.steps) for key, image, _ in augmenter.by_image() if image.shape.n_colors}

    def __call__(
        self, observations: Any, draws: Sequence[th.Tensor], info: Mapping[str, Any]
    ) -> tuple[Any, dict[str, th.Tensor]]:
        """The observations after only the steps that move pixels (none without ``draws``), and their backgrounds."""
        entries, backgrounds = to_entries(observations), {}
        segmentation = self._augmenter.segmentation(entries, info)
        for key, image, own in self._augmenter.by_image(draws):
            if key not in self._moves:
                continue
            x, shape = image.to_unit(entries[key], segmentation), image.shape
            if own:
                x = self._moved(key, x, own)
            entries[key] = image.from_unit(x)
            finder = next((part for part in parts_of(image.steps) if isinstance(part, Background)), None)
            if finder is None:
                finder = Background(rng=image.steps[0].rng)
                finder.frame_channels = shape.frame_channels
            if image.scale is None:
                x = ColorScale(shape, *shape.black_and_white() or (0, 1)).to_unit(x.float())
            backgrounds[key] = finder.find(x, finder.sample(len(x)))
        return from_entries(entries, observations), backgrounds

    def origins(self, draws: Sequence[th.Tensor], device: th.device) -> dict[str, th.Tensor]:
        """For each pixel, its (x, y) before it moved, in pixels from the centre. NaN where it came from beyond the edge."""
        origins = {}
        for key, image, own in self._augmenter.by_image(draws):
            if key in self._moves:
                size = image.shape.height, image.shape.width
                places = pixel_places(*size).to(device) * min(size) / 2
                x = self._moved(key, places.expand(len(own[0]), -1, -1, -1), own)
                is_inside = (x.abs() < places[:, :, -1:, -1:] - 0.01).all(1, keepdim=True)  # The edge is repeated.
                origins[key] = x.where(is_inside, th.nan)
        return origins

    def _moved(self, key: str, x: th.Tensor, draws: Sequence[th.Tensor]) -> th.Tensor:
        for step, step_draws in zip(self._moves[key], draws, strict=True):
            x = step(x, step_draws)
        return x
