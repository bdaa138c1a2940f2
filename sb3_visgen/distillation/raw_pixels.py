"""Augmentations need raw pixels, so what ``VecNormalize`` does to images is undone before they are stored."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_visgen.adapters.statistics import require_stock_rule
from sb3_visgen.observations.entries import from_entries, space_entries, to_dtype, to_entries
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import patch


class RawPixels:
    """Step the env under :meth:`unclipped`. The other two methods take the observations that it then gives."""

    def __init__(self, venv: VecEnv, spec: ObservationSpec) -> None:
        self._normalize, self._spec = unwrap_vec_normalize(venv), spec
        self._images = {key: terms for key, terms in spec.standardized.items() if key in spec.images}
        if self._images:
            require_stock_rule(self._normalize, "so its images cannot be turned back into pixels and augmented.")

    def unclipped(self) -> AbstractContextManager[None]:
        return patch(self._normalize, "clip_obs", np.inf) if self._images else nullcontext()

    def clipped(self, observations: Any) -> Any:
        """As the env would have given them."""
        entries = to_entries(observations)
        for key, terms in self._spec.standardized.items() if self._images else ():
            entries[key] = entries[key].clip(-terms.clip, terms.clip)
        return from_entries(entries, observations)

    def raw(self, observations: Any) -> Any:
        """The same, but with the images as they were before ``VecNormalize``."""
        entries = to_entries(self.clipped(observations))
        for key, terms in self._images.items():
            raw = to_entries(observations)[key] * terms.std.astype(np.float32) + terms.mean.astype(np.float32)
            entries[key] = to_dtype(raw, space_entries(self._spec.space)[key].dtype)
        return from_entries(entries, observations)
