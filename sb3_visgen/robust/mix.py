"""Change stored observations, and bring them into the units in which an agent sees them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th

from sb3_visgen.augmentations import Background, Camera
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import AugmentationSpec, parts_of
from sb3_visgen.augmentations.labels import ImageLabels
from sb3_visgen.augmentations.mixes import Against, choose_mix, repair_mix_against
from sb3_visgen.augmentations.scenery import MEMORY, OBSERVED_ROWS
from sb3_visgen.observations.entries import count_rows, from_entries, take_rows, to_entries, to_tensors
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import patch

_USUAL_PIXELS = 96 * 96
# Of the samples that a step of the camera would move, a repair gets this share moved.
_MOVED_SHARE = 0.25
_ALONE_SHARE = 0.3
# The share of an alignment's samples that keep their background, and how often those get another step, as a multiple of its p
_BARE_SHARE, _BARE_CHANGES = 0.35, 0.3
# How often the camera moves in those samples and in the others, as multiples of its p
_BARE_MOVES, _OTHER_MOVES = 4 / 3, 2 / 3


def suits_alignment(spec: ObservationSpec) -> bool:
    """Whether a front end would move all that a camera gives. It sees no image of depth, nor each pixel's statistics."""
    return all(key in spec.color_images and key not in spec.standardized for key in spec.images)


class Mix:
    """
    The augmentations of a run. They get raw pixels, so images are standardised only after them.

    :param spec: What the observations hold
    :param augmentation: The changes
    :param seed: Their seed
    :param device: Where they run
    :param options: Arguments of ``ObservationAugmenter``
    """

    def __init__(
        self, spec: ObservationSpec, augmentation: AugmentationSpec, seed: int, device: th.device, **options: Any
    ) -> None:
        self.augmenter = ObservationAugmenter(spec, augmentation, np.random.default_rng(seed), **options).to(device)
        self.augmenter.prepare()
        self.labels = ImageLabels(self.augmenter)
        # An augmentation may have told that an image is a segmentation.
        self.spec = replace(spec, images=spec.images | {key: image.shape for key, image, _ in self.augmenter.by_image()})
        self.device = device
        self._standardized = {
            key: (to_tensors(terms.mean, device), to_tensors(terms.std, device), terms.clip)
            for key, terms in spec.standardized.items()
            if key in spec.images
        }

    @property
    def can_align(self) -> bool:
        """Whether the camera moves, in a way that can be undone. Each pixel's own statistics would not move with it."""
        return not self._standardized and any(isinstance(part, Camera) for part in parts_of(self.augmenter.augmentations))

    @property
    def is_repairable(self) -> bool:
        return bool(self.augmenter.augmentations and self.spec.color_images)

    def require_repairable(self) -> None:
        """Raise unless a front end would have something to learn."""
        if not self.augmenter.augmentations:
            raise ValueError("A front end learns to undo augmentations, so it needs some.")
        if not self.spec.color_images:
            raise ValueError(f"A front end repairs colour, and there is none in {self.spec.space}. Set `front_end=False`.")

    def fewer_if_large(self, n: int) -> int:
        """The number of observations that cost as much as ``n`` of the usual size, and at least one."""
        pixels = max((image.height * image.width for image in self.spec.images.values()), default=1)
        return max(int(n * min(_USUAL_PIXELS / pixels, 1)), 1)

    def learn_scenery(self, raw: Any) -> None:
        """Let the augmentations find what stands still in these observations, which would else take many batches."""
        for key, image, _ in self.augmenter.by_image():
            x = image.to_unit(to_entries(raw)[key])
            for rows in (th.arange(MEMORY, device=x.device) % len(x)).split(OBSERVED_ROWS):
                image.observe(x[rows])

    @contextmanager
    def keeping_scenery(self) -> Iterator[None]:
        """The augmentations learn nothing from the frames that they change in this block."""
        with ExitStack() as stack:
            for _, image, _ in self.augmenter.by_image():
                stack.enter_context(patch(image, "observe", lambda _: None))
            yield

    def draws_for_repair(self, n: int, repeat: int = 1) -> list[th.Tensor]:
        """
        As the augmenter's, with two differences. The first draw of a step decides whether a sample gets it.

        The camera moves less often, as a frame that was moved back is blurred, and teaches less. And some samples get just
        one of the other steps that are left to chance. A place often differs in one way alone, which chance seldom gives.
        """
        draws = self.augmenter.sample(n, repeat)
        for step, step_draws in zip(self.augmenter.augmentations, draws, strict=True):
            if isinstance(step, Camera) and self.can_align:
                step_draws[:, 0] /= _MOVED_SHARE
        lots = th.rand(n).repeat_interleave(repeat) / _ALONE_SHARE
        for _, image, image_draws in self.augmenter.by_image(draws):
            optional = [x for step, x in zip(image.steps, image_draws, strict=True) if 0 < step.p < 1 and not step.geometric]
            for index, step_draws in enumerate(optional):
                step_draws[lots < 1, 0] = 1
                step_draws[(lots * len(optional)).floor() == index, 0] = 0
        return draws

    def draws_for_alignment(self, n: int) -> list[th.Tensor]:
        """
        As the augmenter's, but some samples keep their background, get few other changes, and move more often.

        In many tasks only the background tells of a move. The other samples move less often, so that an alignment which
        is in doubt before a new background finds no move.
        """
        draws, is_bare = self.augmenter.sample(n), th.rand(n) < _BARE_SHARE
        for step, step_draws in zip(self.augmenter.augmentations, draws, strict=True):
            if isinstance(step, Camera):
                step_draws[:, 0] /= th.where(is_bare, _BARE_MOVES, _OTHER_MOVES)
            elif step.p < 1 and not step.geometric:
                replaces = any(isinstance(part, Background) for part in parts_of([step]))
                step_draws[is_bare, 0] = 1 if replaces else step_draws[is_bare, 0] / _BARE_CHANGES
        return draws

    def as_seen(self, raw: Any) -> Any:
        """What the agent gets of a batch. Sources give all entries but the images in its units already."""
        entries = to_entries(raw)
        for key, (mean, std, clip) in self._standardized.items():
            entries[key] = ((entries[key] - mean) / std).clamp(-clip, clip)
        return from_entries(entries, raw)

    def changed(self, raw: Any, masks: Mapping[str, th.Tensor], n_windows: int, window: int = 1) -> Any:
        """The batch :meth:`as_seen`, with a change drawn for each of its first ``n_windows`` runs of ``window`` rows."""
        n_rows = n_windows * window
        if not (n_rows and self.augmenter.augmentations):
            return self.as_seen(raw)
        first = slice(n_rows)
        draws = self.augmenter.sample(n_windows, window)
        changed = to_entries(self.augmenter(take_rows(raw, first), draws, take_rows(dict(masks), first)))
        if n_rows < count_rows(raw):
            changed = {key: th.cat([x, to_entries(raw)[key][n_rows:].to(x.dtype)]) for key, x in changed.items()}
        return self.as_seen(from_entries(changed, raw))


def front_end_mix(against: Against | None, augmentation: AugmentationSpec, spec: ObservationSpec, **options: Any) -> Mix:
    """The one on which a new front end is trained, for the two arguments of those names."""
    return Mix(spec, choose_mix(against, augmentation, repair_mix_against, suits_alignment(spec)), **options)
