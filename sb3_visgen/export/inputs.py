"""What SB3's wrappers do to an observation before the policy sees it, as modules."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage
from torch import nn

from sb3_visgen.adapters.statistics import NO_STATISTICS, Normalization, find_statistics, require_stock_rule, standardizations
from sb3_visgen.envs.vec_layers import layers
from sb3_visgen.observations.entries import ONLY_KEY, space_entries, space_shapes, to_entries
from sb3_visgen.observations.image import MAX_RANGE
from sb3_visgen.observations.normalization import Standardization


class Input(nn.Module):
    """
    One entry of the observation, from the env's axes and units to the policy's.

    :param space: The entry's space, as the policy has it
    :param transposed: Whether it comes with its channels last, and the policy wants them first
    :param standardization: What ``VecNormalize`` does to it, if anything
    """

    def __init__(self, space: Any, transposed: bool, standardization: Standardization | None) -> None:
        super().__init__()
        self.space, self.transposed, self.standardization = space, transposed, standardization
        self.dtype = np.dtype(_raw_space(space, standardization).dtype)
        if standardization is not None:
            exact_mean, std = standardization.mean, standardization.std
            # Many runtimes lack float64. What rounding takes from the mean is added back, as a tiny deviation magnifies it.
            mean = exact_mean.astype(np.float64 if self.dtype == np.float64 else np.float32)
            terms = np.stack([mean, 1 / std, (mean - exact_mean) / std])
            self.register_buffer("terms", th.tensor(terms.astype(mean.dtype)))

    def forward(self, x: th.Tensor) -> th.Tensor:
        if self.transposed:
            x = x.permute(0, 3, 1, 2)
        if self.standardization is None:
            return x
        mean, scale, rest = self.get_buffer("terms").unbind()
        standardized = (x.to(mean.dtype) - mean) * scale + rest
        return standardized.float().clamp(-self.standardization.clip, self.standardization.clip)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """A random batch, as the env would give it."""
        space, noise = self.space, rng.normal(size=(n, *self.space.shape))
        if self.standardization is not None:
            values = self.standardization.mean + 2 * self.standardization.std * noise
        elif isinstance(space, spaces.Box):
            low, high = space.low.astype(float), space.high.astype(float)
            bounded = high - low < MAX_RANGE
            # Each row has its own brightness, as uniform noise looks all alike to a network.
            share = rng.random(noise.shape) ** np.exp(rng.normal(size=(n,) + (1,) * len(space.shape)))
            values = np.where(bounded, low + share * np.where(bounded, high - low, 0), noise.clip(low, high))
        else:
            counts = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
            values = rng.integers(counts, size=noise.shape)
        if self.dtype.kind in "iu":
            values = values.round().clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return np.ascontiguousarray(values.transpose(0, 2, 3, 1) if self.transposed else values, self.dtype)


def _raw_space(space: Any, standardization: Standardization | None) -> Any:
    return space if standardization is None else standardization.raw_space(space)


def observation_statistics(model: Any, given: Normalization) -> VecNormalize | None:
    """The given ``VecNormalize``, or else the model's own, if it normalises observations."""
    statistics = find_statistics(model, given)
    if statistics is None or not statistics.norm_obs:
        return None
    require_stock_rule(
        statistics,
        f"which cannot be exported. Pass `vec_normalize={NO_STATISTICS!r}`, and normalise them yourself before you call the "
        "exported file.",
    )
    shapes, wanted = space_shapes(statistics.observation_space), space_shapes(model.observation_space)
    if any(shapes[key] != wanted.get(key) for key in to_entries(statistics.obs_rms)):
        raise ValueError(
            f"The VecNormalize statistics are for {shapes}, but the model observes {wanted}. Either they are another model's, "
            "or frames were stacked after VecNormalize, which cannot be exported: the stack is padded in normalised units."
        )
    return statistics


def make_inputs(model: Any, statistics: VecNormalize | None, channels_last: bool | None) -> dict[str, Input]:
    entries: dict[str, Any] = space_entries(model.observation_space)
    standardized = standardizations(statistics, model.observation_space)
    transposed = []
    if channels_last is None:
        for wrapper in layers(getattr(model, "env", None)):
            if isinstance(wrapper, VecTransposeImage) and not wrapper.skip:
                transposed += vars(wrapper).get("image_space_keys", [ONLY_KEY])
    elif channels_last:
        images = [key for key, space in entries.items() if is_image_space(_raw_space(space, standardized.get(key)))]
        transposed = [key for key in images if is_image_space_channels_first(entries[key])]
    return {key: Input(space, key in transposed, standardized.get(key)) for key, space in entries.items()}
