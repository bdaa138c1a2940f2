"""Turn stored pixels into what the student observes, augmented or not."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_visgen.adapters.policies import adapt
from sb3_visgen.augmentations import Camera
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.labels import ImageLabels
from sb3_visgen.augmentations.spec import AugmentationSpec, parts_of
from sb3_visgen.observations.entries import (
    ONLY_KEY,
    count_rows,
    from_entries,
    map_entries,
    space_entries,
    to_dtype,
    to_entries,
    to_tensors,
)
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import patch


class Views:
    """
    Augmentations get raw pixels, so whatever ``VecNormalize`` does to images is undone for storage and redone here.

    :param venv: The env
    :param student: The model that observes it, if there is one
    :param layout: The options that describe the observation
    :param spec: The augmentations
    :param seed: Their seed
    :param dtype: The precision in which they work
    :param may_crop: Whether they may make images smaller
    """

    def __init__(
        self,
        venv: VecEnv,
        student: BaseAlgorithm | None,
        layout: dict[str, Any],
        spec: AugmentationSpec,
        seed: int,
        dtype: th.dtype = th.float32,
        may_crop: bool = False,
    ) -> None:
        self.device = student.device if student else th.device("cpu")
        space = (student or venv).observation_space
        self._normalize = normalize = unwrap_vec_normalize(venv)
        self._bound = normalize.clip_obs if normalize else np.inf
        self.statistics: dict[str, list[th.Tensor]] = {}
        entries: dict[str, Any] = space_entries(space)
        for key in ObservationSpec.infer(space, **layout).images if normalize and normalize.norm_obs else ():
            assert normalize is not None
            if (moments := to_entries(normalize.obs_rms).get(key)) is not None:
                shape = entries[key].shape
                repeats = np.array(shape) // moments.mean.shape  # For a frame stack outside it
                parts = (moments.mean, np.sqrt(moments.var + normalize.epsilon))
                self.statistics[key] = [to_tensors(np.tile(part, repeats), self.device) for part in parts]
                if (entries[key].low == -normalize.clip_obs).all():  # It declares that range for bytes.
                    entries[key] = spaces.Box(0, 255, shape, np.uint8)
        self.space = spaces.Dict(list(entries.items())) if isinstance(space, spaces.Dict) else entries[ONLY_KEY]
        options: dict[str, Any] = {
            "repeatable": adapt(student and student.policy).recurrent,
            "dtype": dtype,
            "may_crop": may_crop,
        }
        self.augmenter = ObservationAugmenter(
            ObservationSpec.infer(self.space, **layout), spec, np.random.default_rng(seed), **options
        ).to(self.device)
        self.augmenter.prepare()
        self.labels = ImageLabels(self.augmenter)

    @property
    def can_align(self) -> bool:
        """Whether the camera moves, in a way that can be undone. Each pixel's own statistics would not move with it."""
        return not self.statistics and any(isinstance(part, Camera) for part in parts_of(self.augmenter.augmentations))

    def front_end_layout(self) -> dict[str, Any]:
        """The description for a network that gets the images as the policy does, which may be normalised."""
        shapes = {key: image.shape for key, image, _ in self.augmenter.by_image()}
        colors = {key: shape for key, shape in shapes.items() if shape.n_colors}
        if not colors:
            raise ValueError(f"A front end repairs colour, and there is none in {self.space}.")
        bounds = -float(self._bound), float(self._bound)
        return {
            "image_keys": list(colors),
            "channels_first": {key: shape.channels_first for key, shape in colors.items()},
            "frame_channels": {key: shape.frame_channels for key, shape in colors.items()},
            "value_range": {key: bounds if key in self.statistics else shape.color_range() for key, shape in colors.items()},
        }

    def check(self, raw: Any) -> None:
        """Raise if the colours are not in their declared range."""
        for key, image, _ in self.augmenter.by_image():
            image.check(th.as_tensor(to_entries(raw)[key]))

    @contextmanager
    def unclipped(self) -> Iterator[None]:
        """Step the env in this block, so that its observations lose nothing that :meth:`to_raw` needs."""
        with patch(self._normalize, "clip_obs", np.inf) if self.statistics else nullcontext():
            yield

    def clipped(self, obs: Any) -> Any:
        if self._normalize is None or not self.statistics:
            return obs
        keys, bound = to_entries(self._normalize.obs_rms), self._bound
        return from_entries({key: x.clip(-bound, bound) if key in keys else x for key, x in to_entries(obs).items()}, obs)

    def to_raw(self, obs: Any) -> Any:
        entries = to_entries(self.clipped(obs))
        for key, (mean, std) in self.statistics.items():
            raw = to_entries(obs)[key] * std.cpu().numpy() + mean.cpu().numpy()
            entries[key] = to_dtype(raw, space_entries(self.space)[key].dtype)
        return from_entries(entries, obs)

    def normalized(self, raw: Any) -> Any:
        entries = to_entries(raw)
        for key, (mean, std) in self.statistics.items():
            entries[key] = ((entries[key] - mean) / std).clamp(-self._bound, self._bound)
        return from_entries(entries, raw)

    def augmented(self, raw: Any, masks: dict[str, th.Tensor], n_windows: int, window: int = 1) -> Any:
        """The first ``n_windows`` runs of ``window`` rows are changed, each by one draw, and the other rows are clean."""
        n = n_windows * window
        if n and self.augmenter.augmentations:
            draws = [step.sample(n_windows).repeat_interleave(window, 0) for step in self.augmenter.augmentations]
            changed = to_entries(self.augmenter(map_entries(lambda x: x[:n], raw), draws, map_entries(lambda x: x[:n], masks)))
            if n < count_rows(raw):
                changed = {key: th.cat([x, to_entries(raw)[key][n:].to(x.dtype)]) for key, x in changed.items()}
            raw = from_entries(changed, raw)
        return self.normalized(raw)
