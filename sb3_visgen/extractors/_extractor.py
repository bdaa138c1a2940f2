"""The features extractor and its presets."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN, create_mlp
from torch import nn

from sb3_visgen._backbones import BACKBONES
from sb3_visgen._checks import as_count, check_choice
from sb3_visgen._images import ONLY_KEY, find_image_keys, space_entries
from sb3_visgen._modes import eval_mode
from sb3_visgen.extractors._encoder import ImageEncoder
from sb3_visgen.extractors._layout import ImageLayout
from sb3_visgen.extractors._options import CNSNOptions, RandomizationOptions, parse_options
from sb3_visgen.layers import RandomDiagonal
from sb3_visgen.layers._rng import seeded_rng

Observations = th.Tensor | dict[str, th.Tensor]


class _HeadlessLikeNatureCNN(type):
    """
    Makes a class compare equal to ``NatureCNN``.

    SB3's policies choose their default ``net_arch`` by ``features_extractor_class == NatureCNN``, and give any other
    extractor a 64x64 head. Swapping the extractor would then change two things, and the features would not be the
    penultimate layer, where the feature matching loss belongs.
    """

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is NatureCNN

    __hash__ = type.__hash__


def _warn_not_randomized(grad: th.Tensor) -> None:
    warnings.warn(
        "This extractor has a random layer, but nothing draws its kernel, so it is training on clean observations. "
        "Pass `callback=NetworkRandomizationCallback()` to `learn()`, or use NetRandPPO or NetRandSAC.",
        stacklevel=1,
    )


class VisGenExtractor(BaseFeaturesExtractor, metaclass=_HeadlessLikeNatureCNN):
    """
    A convolutional features extractor with optional CNSN and Network Randomization. By default it is ``NatureCNN``.

    Its output is the policy's last hidden layer, so policies give it the ``net_arch`` that they give ``NatureCNN``.
    Each camera of a Dict has its own backbone, and one more layer joins them with the other entries.
    Observations without an image go through an MLP.

    :param observation_space: The observation space
    :param backbone: ``nature``, ``impala``, ``drq`` or ``drqv2``
    :param features_dim: Number of features. By default, the backbone's published number.
    :param cnsn: True, or a dict of options, adds CrossNorm and SelfNorm (see ``docs/cnsn.md``)
    :param randomization: True, or a dict of options, adds the random layer (see ``docs/network_randomization.md``)
    :param channels_first: Whether channels come before height and width. By default, the shortest axis is the channels.
    :param frame_channels: Channels of one frame of a stack (1 grey, 3 RGB, 4 RGB-D), or a dict of them by key
    :param image_keys: The entries of a Dict that are images. By default, those with two axes of 16 or more.
        An empty list treats any observation as a vector.
    :param mlp_arch: Hidden sizes of the MLP for observations without an image
    :param mlp_activation: Its activation function
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        backbone: str = "nature",
        features_dim: int | None = None,
        *,
        cnsn: bool | Mapping[str, Any] = False,
        randomization: bool | Mapping[str, Any] = False,
        channels_first: bool | None = None,
        frame_channels: int | Mapping[str, int] | None = None,
        image_keys: Sequence[str] | None = None,
        mlp_arch: Sequence[int] = (64, 64),
        mlp_activation: type[nn.Module] = nn.Tanh,
    ) -> None:
        super().__init__(observation_space, features_dim=1)  # Known once the layers exist.
        check_choice("backbone", backbone, BACKBONES)
        if features_dim is not None:
            as_count("features_dim", features_dim)
        cnsn_options = parse_options("cnsn", cnsn, CNSNOptions)
        random_options = parse_options("randomization", randomization, RandomizationOptions)
        entries = space_entries(observation_space)
        self._image_keys = image_keys = find_image_keys(observation_space, image_keys)
        if not isinstance(frame_channels, Mapping):
            frame_channels = {} if frame_channels is None else dict.fromkeys(image_keys, frame_channels)
        find_image_keys(observation_space, list(frame_channels))
        self._vector_keys = [key for key in entries if key not in image_keys]
        vector_dim = sum(int(get_flattened_obs_dim(entries[key])) for key in self._vector_keys)

        rng = seeded_rng(0)
        layouts = [ImageLayout(entries[key], channels_first, frame_channels.get(key)) for key in image_keys]
        encoders = [ImageEncoder(layout, backbone, features_dim, cnsn_options, random_options, rng) for layout in layouts]
        # A list, as Dict keys may hold dots or be names that modules reserve.
        self.encoders = nn.ModuleList(encoders)
        self.random_layer: nn.Module = nn.Identity()
        self.join: nn.Module = nn.Identity()
        if encoders:
            self._features_dim = encoders[0].features_dim
            if len(entries) > 1:
                joined_dim = vector_dim + sum(encoder.features_dim for encoder in encoders)
                self.join = nn.Sequential(nn.Linear(joined_dim, self._features_dim), nn.ReLU())
        else:
            if cnsn_options is not None:
                raise ValueError(f"CNSN needs an image, and found none in {observation_space}. Name one in `image_keys`.")
            if random_options is not None:
                self.random_layer = RandomDiagonal(vector_dim, random_options.low, random_options.high, 1.0, rng)
            sizes = [*mlp_arch] if features_dim is None else [*mlp_arch[:-1], features_dim]
            self.join = nn.Sequential(*create_mlp(vector_dim, -1, sizes, mlp_activation))
            self._features_dim = sizes[-1] if sizes else vector_dim

        self._has_cnsn = cnsn_options is not None
        self._has_random_layer = random_options is not None
        # While Network Randomization runs, this takes over the forward pass. It returns None once its run is over.
        self._randomizer: Callable[[VisGenExtractor, Observations], th.Tensor | None] | None = None

    def forward(self, observations: Observations) -> th.Tensor:
        features = None if self._randomizer is None else self._randomizer(self, observations)
        if features is None:
            features = self._encode(observations)
            if self._has_random_layer and self.training and features.requires_grad:
                features.register_hook(_warn_not_randomized)
        return features

    def __getstate__(self) -> dict[str, Any]:
        # A copy or a pickle does not belong to the run that drives this extractor.
        return {**super().__getstate__(), "_randomizer": None}

    def _encode(self, observations: Observations) -> th.Tensor:
        if self._has_cnsn and self.training and not th.is_grad_enabled():
            # SAC, TQC and CrossQ compute targets in training mode. Those get no style noise and update no statistics.
            with eval_mode(self):
                return self._encode(observations)
        valid = self._valid_rows(observations) if self._has_cnsn and self.training else None
        entries = observations if isinstance(observations, dict) else {ONLY_KEY: observations}
        parts = [encoder(entries[key], valid) for key, encoder in zip(self._image_keys, self.encoders, strict=True)]
        parts += [entries[key].reshape(len(entries[key]), -1) for key in self._vector_keys]
        return self.join(self.random_layer(parts[0] if len(parts) == 1 else th.cat(parts, dim=1)))

    def _valid_rows(self, observations: Observations) -> th.Tensor:
        """False for rows whose images (or vectors, if there are none) are all zero, which is how RecurrentPPO pads."""
        entries = observations if isinstance(observations, dict) else {ONLY_KEY: observations}
        rows = [entries[key].detach().reshape(len(entries[key]), -1) for key in self._image_keys or self._vector_keys]
        return th.stack([(row.amax(1) != 0) | (row.amin(1) != 0) for row in rows]).any(0)


class CNSNExtractor(VisGenExtractor):
    """:class:`VisGenExtractor` with CrossNorm and SelfNorm. Add ``randomization=True`` for both methods."""

    def __init__(
        self, observation_space: spaces.Space, *args: Any, cnsn: bool | Mapping[str, Any] = True, **kwargs: Any
    ) -> None:
        super().__init__(observation_space, *args, cnsn=cnsn, **kwargs)


class RandomNetworkExtractor(VisGenExtractor):
    """:class:`VisGenExtractor` with a random layer, for ``NetworkRandomizationCallback``. Add ``cnsn=True`` for both."""

    def __init__(
        self, observation_space: spaces.Space, *args: Any, randomization: bool | Mapping[str, Any] = True, **kwargs: Any
    ) -> None:
        super().__init__(observation_space, *args, randomization=randomization, **kwargs)
