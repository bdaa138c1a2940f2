"""Use a function or module from elsewhere as an augmentation."""

from collections.abc import Callable

import numpy as np
import torch as th

from sb3_visgen.augmentations.base import Augmentation, Setting
from sb3_visgen.randomness import fork_global_rngs, seed_globally


class Transform(Augmentation):
    """
    Apply any function or module on image batches, such as a torchvision or kornia transform.

    It is called once for each frame of a stack, with the generators of torch, NumPy and Python seeded alike each time.

    :param function: Takes floats in [0, 1] as (batch, 1 or 3, height, width), and returns the same shape
    :param p: Probability that a sample is changed
    :param per_sample: Call it for each sample by itself. That is slower, and the default for torchvision's transforms
        alone, which would change a whole batch alike.
    :param geometric: Set it if the function only moves pixels, so that it moves depth and segmentations too. It then gets
        all channels of a stack at once, in any range.
    :param frame_channels: See :class:`Augmentation`
    :param rng: See :class:`Augmentation`
    """

    n_draws = 1

    def __init__(
        self,
        function: Callable[[th.Tensor], th.Tensor],
        p: float = 1.0,
        per_sample: bool | None = None,
        geometric: bool = False,
        frame_channels: int = 3,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(p, frame_channels, rng)
        self.function, self.geometric = function, geometric
        self.per_sample = type(function).__module__.startswith("torchvision") if per_sample is None else per_sample

    def _adopt(self, setting: Setting) -> None:
        super()._adopt(setting)
        if setting.repeatable:
            self.per_sample = True

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> list[int]:
        """:return: A seed for each sample"""
        return (draws[:, 0] * 2**24).long().tolist()

    def transform(self, x: th.Tensor, seeds: list[int]) -> th.Tensor:
        if not self.geometric:
            return self._on_frames(x, seeds)
        moved = self._on_frames(x[:, None].float(), seeds)[:, 0]
        return (moved if x.is_floating_point() else moved.round()).to(x.dtype)

    def _on_frames(self, x: th.Tensor, seeds: list[int]) -> th.Tensor:
        rows_per_call = 1 if self.per_sample else len(x)
        changed = []
        with fork_global_rngs(0):
            for rows, seed in zip(x.split(rows_per_call), seeds[::rows_per_call], strict=True):
                frames = [self._call(frame, seed) for frame in rows.unbind(1)]
                changed.append(th.stack(frames, dim=1))
        return th.cat(changed)

    def _call(self, frames: th.Tensor, seed: int) -> th.Tensor:
        seed_globally(seed)
        changed = self.function(frames.clone(memory_format=th.contiguous_format))  # It may work in place.
        if not isinstance(changed, th.Tensor) or changed.shape != frames.shape:
            got = tuple(changed.shape) if isinstance(changed, th.Tensor) else type(changed).__name__
            raise ValueError(f"{self.function} must return a tensor of its input's shape {tuple(frames.shape)}, got {got}.")
        return changed
