"""The features extractor and its presets."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn

from sb3_visgen._backbones import BACKBONES
from sb3_visgen._checks import as_count, as_number, check_choice
from sb3_visgen._images import image_shapes
from sb3_visgen._modes import eval_mode
from sb3_visgen._observations import space_entries, to_entries
from sb3_visgen._sb3 import trpo_update_number
from sb3_visgen.augmentations._spec import AugmentationSpec
from sb3_visgen.extractors._augmenter import ObservationAugmenter
from sb3_visgen.extractors._encoder import ImageEncoder
from sb3_visgen.extractors._layout import ImageLayout
from sb3_visgen.extractors._options import CNSNOptions, EncoderOptions, RandomizationOptions, parse_options
from sb3_visgen.extractors._stock import HeadlessLikeNatureCNN, keep_loading_strict
from sb3_visgen.layers import RandomDiagonal
from sb3_visgen.layers._rng import seeded_rng

Observations = th.Tensor | dict[str, th.Tensor]


def _warn_not_randomized(grad: th.Tensor) -> None:
    warnings.warn(
        "This extractor has a random layer, but nothing draws its kernel, so it is training on clean observations. "
        "Pass `callback=NetworkRandomizationCallback()` to `learn()`, or use NetRandPPO or NetRandSAC.",
        stacklevel=1,
    )


class VisGenExtractor(BaseFeaturesExtractor, metaclass=HeadlessLikeNatureCNN):
    """
    A convolutional features extractor with optional CNSN and Network Randomization. By default it is ``NatureCNN``.

    Its output is the policy's last hidden layer, so policies give it the ``net_arch`` that they give ``NatureCNN``.
    Each camera of a Dict has its own backbone, and one more layer joins them with the other entries.
    Observations without an image go through an MLP.

    :param observation_space: The observation space
    :param backbone: ``nature``, ``impala``, ``impala_pooled``, ``drq``, ``drqv2``, or a frozen ``resnet18`` or ``resnet50``
    :param features_dim: Number of features. By default, the backbone's published number.
    :param cnsn: True, or a dict of options, adds CrossNorm and SelfNorm (see ``docs/cnsn.md``)
    :param randomization: True, or a dict of options, adds the random layer (see ``docs/network_randomization.md``)
    :param channels_first: Whether channels come before height and width. By default, the shortest axis is the channels.
    :param frame_channels: Channels of one frame of a stack (1 grey, 3 RGB, 4 RGB-D), or a dict of them by key
    :param image_keys: The entries of a Dict that are images. By default, those with two axes of 16 or more.
        An empty list treats any observation as a vector.
    :param mlp_arch: Hidden sizes of the MLP for observations without an image
    :param mlp_activation: Its activation function
    :param augmentation: Applied to the images of each training pass (see ``sb3_visgen.augmentations``)
    :param dropout: Probability of dropout after each convolution
    :param batch_norm: Add BatchNorm after each convolution
    :param spectral_norm: Add spectral norm to the second, third and fourth convolutions
    :param pretrained: For a ResNet: True for timm's ImageNet weights, a checkpoint's path, or False
    :param project: False returns the flattened maps, for policies that project them themselves. A ResNet keeps its head.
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
        augmentation: AugmentationSpec = None,
        dropout: float = 0.0,
        batch_norm: bool = False,
        spectral_norm: bool = False,
        pretrained: bool | str | os.PathLike = True,
        project: bool = True,
    ) -> None:
        super().__init__(observation_space, features_dim=1)  # Known once the layers exist.
        check_choice("backbone", backbone, BACKBONES)
        options = EncoderOptions(
            backbone=backbone,
            features_dim=None if features_dim is None else as_count("features_dim", features_dim),
            project=project,
            cnsn=parse_options("cnsn", cnsn, CNSNOptions),
            randomization=parse_options("randomization", randomization, RandomizationOptions),
            dropout=as_number("dropout", dropout, high=1.0),
            batch_norm=batch_norm,
            spectral_norm=spectral_norm,
            pretrained=pretrained,
        )
        self._rng = rng = seeded_rng(0)
        layout: dict[str, Any] = {"channels_first": channels_first, "frame_channels": frame_channels, "image_keys": image_keys}
        self.augmenter = ObservationAugmenter(observation_space, augmentation, rng, scaled=True, layout=layout, may_crop=True)
        entries = space_entries(self.augmenter.output_space)
        shapes = image_shapes(self.augmenter.output_space, **layout)
        self._image_keys = list(shapes)
        self._vector_keys = [key for key in entries if key not in shapes]
        vector_dim = sum(int(get_flattened_obs_dim(entries[key])) for key in self._vector_keys)

        encoders = [ImageEncoder(ImageLayout(shape), options, rng) for shape in shapes.values()]
        # A list, as Dict keys may hold dots or be names that modules reserve.
        self.encoders = nn.ModuleList(encoders)
        self._features_dim = vector_dim + sum(encoder.features_dim for encoder in encoders)
        self.random_layer: nn.Module = nn.Identity()
        sizes: list[int] = []
        if not encoders:
            if options.cnsn or options.dropout or batch_norm or spectral_norm:
                raise ValueError(f"CNSN and the regularisers need an image. Name one of {observation_space} in `image_keys`.")
            if options.randomization is not None:
                self.random_layer = RandomDiagonal(vector_dim, options.randomization.low, options.randomization.high, 1.0, rng)
            sizes = [*mlp_arch] if features_dim is None else [*mlp_arch[:-1], features_dim]
        elif len(entries) > 1 and project:
            sizes, mlp_activation = [encoders[0].features_dim], nn.ReLU
        self.join = nn.Sequential(*create_mlp(self._features_dim, -1, sizes, mlp_activation))
        self._features_dim = sizes[-1] if sizes else self._features_dim

        self._has_cnsn = options.cnsn is not None
        self._perturbs_training = bool(self._has_cnsn or augmentation or options.dropout or batch_norm)
        self._has_random_layer = options.randomization is not None
        # While Network Randomization runs, this takes over the forward pass. It returns None once its run is over.
        self._randomizer: Callable[[VisGenExtractor, Observations], th.Tensor | None] | None = None
        # While an AccelerationCallback runs, this stands in for `_compute`.
        self._accelerated: Callable[[VisGenExtractor, Observations], th.Tensor] | None = None
        self.register_load_state_dict_post_hook(keep_loading_strict)

    def forward(self, observations: Observations) -> th.Tensor:
        features = None if self._randomizer is None else self._randomizer(self, observations)
        if features is None:
            features = self._encode(observations)
            if self._has_random_layer and self.training and features.requires_grad and not th.compiler.is_compiling():
                features.register_hook(_warn_not_randomized)
        return features

    def __getstate__(self) -> dict[str, Any]:
        # A copy or a pickle does not belong to the run that drives this extractor.
        return {**super().__getstate__(), "_randomizer": None, "_accelerated": None}

    def _encode(self, observations: Observations) -> th.Tensor:
        if self._perturbs_training and self.training:
            if not th.compiler.is_compiling() and (update := trpo_update_number()) is not None:
                # TRPO's curvature and line search compare passes with each other, so all must get the same noise.
                self._rng.bit_generator.state = seeded_rng(8, update).bit_generator.state
            elif not th.is_grad_enabled():
                # SAC, TQC and CrossQ compute targets in training mode. Those get no noise and update no statistics.
                with eval_mode(self):
                    return self._encode(observations)
        return (self._accelerated or VisGenExtractor._compute)(self, observations)

    def _compute(self, observations: Observations) -> th.Tensor:
        valid = self._valid_rows(observations) if self._has_cnsn and self.training else None
        entries = to_entries(self.augmenter(observations))
        parts = [encoder(entries[key], valid) for key, encoder in zip(self._image_keys, self.encoders, strict=True)]
        parts += [entries[key].reshape(len(entries[key]), -1) for key in self._vector_keys]
        return self.join(self.random_layer(parts[0] if len(parts) == 1 else th.cat(parts, dim=1)))

    def _valid_rows(self, observations: Observations) -> th.Tensor:
        """False for rows whose images (or vectors, if there are none) are all zero, which is how RecurrentPPO pads."""
        entries = to_entries(observations)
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
