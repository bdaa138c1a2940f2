"""The features extractor and its presets."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn

from sb3_visgen.adapters.specs import transposed_keys
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import AugmentationSpec, needs_import
from sb3_visgen.backbones.convnets import BACKBONES
from sb3_visgen.checks import as_count, as_number, own_arguments
from sb3_visgen.devices import is_traced
from sb3_visgen.extractors.encoder import ImageEncoder
from sb3_visgen.extractors.growth import CNSNGrowth, RandomizationGrowth
from sb3_visgen.extractors.options import (
    PUBLISHED_CNSN,
    PUBLISHED_RANDOMIZATION,
    CNSNOptions,
    EncoderOptions,
    RandomizationOptions,
    parse_options,
)
from sb3_visgen.extractors.sb3_quirks import HeadlessLikeNatureCNN, keep_loading_strict
from sb3_visgen.layers import RandomDiagonal
from sb3_visgen.migrations.objects import upgrade_extractor
from sb3_visgen.migrations.weights import add_growth
from sb3_visgen.observations.entries import space_entries, to_entries, unpadded_rows
from sb3_visgen.observations.image import ValueRange
from sb3_visgen.observations.options import layout_options
from sb3_visgen.observations.spec import MIN_IMAGE_SIDE, ObservationSpec
from sb3_visgen.patching import eval_mode
from sb3_visgen.randomness import RandomStream, fork_global_rngs, notice_seeding

Observations = th.Tensor | dict[str, th.Tensor]


@dataclass
class _ReferencePass:
    """
    A training pass without gradient, whose noise later passes over the same batch repeat.

    :param seed: Of its noise
    :param is_compared: Whether a pass with gradient has repeated it, as TRPO's objective does
    """

    batch: dict[str, th.Tensor]
    seed: int
    is_compared: bool = False

    def is_repeated_by(self, batch: dict[str, th.Tensor]) -> bool:
        if not (self.is_compared or th.is_grad_enabled()):
            return False
        return all(th.equal(batch[key], self.batch[key]) for key in batch)


def _refuse_without_kernels(grad: th.Tensor) -> None:
    raise ValueError(
        "This extractor has a random layer, but nothing draws its kernel, so it would train on clean observations. "
        "Pass `callback=NetworkRandomizationCallback()` to `learn()`, or use NetRandPPO or NetRandSAC."
    )


def _warn_of_small_images(vectors: Mapping[str, spaces.Space], wants_backbone: bool) -> None:
    for key, entry in vectors.items():
        if isinstance(entry, spaces.Box) and len(entry.shape) in ((2, 3, 4) if wants_backbone else (3, 4)):
            warnings.warn(
                f"{key!r} of shape {entry.shape} has no two axes of {MIN_IMAGE_SIDE} or more, so it is flattened, and gets no "
                f"convolutions. If it is an image, name it in `image_keys`, with `backbone='impala'`. If not, set "
                "`image_keys` to a list without it.",
                stacklevel=3,
            )


def _warn_of_transposed_images(observed: ObservationSpec) -> None:
    for key in transposed_keys(observed.space):
        if key in observed.images and not observed.images[key].channels_first:
            warnings.warn(f"SB3 has put the channels of {key!r} first. Leave `channels_first` out for it.", stacklevel=3)


def _make_encoders(observed: ObservationSpec, options: EncoderOptions, rng: np.random.Generator) -> list[ImageEncoder]:
    # On the input, the random layer changes colours. Without any, it can only be meant for what there is.
    randomizes_input = options.randomization is not None and options.randomization.position == 0
    colorless_options = options
    if randomizes_input and observed.color_images:
        colorless_options = replace(options, randomization=None)
    return [ImageEncoder(image, options if image.n_colors else colorless_options, rng) for image in observed.images.values()]


class VisGenExtractor(BaseFeaturesExtractor, metaclass=HeadlessLikeNatureCNN):
    """
    A convolutional features extractor with optional CNSN and Network Randomization. By default it is ``NatureCNN``.

    Its output is the policy's last hidden layer, so policies give it the ``net_arch`` that they give ``NatureCNN``.
    Each camera of a Dict has its own backbone, and one more layer joins them with the other entries.
    Observations without an image go through an MLP.

    :param observation_space: The observation space
    :param backbone: ``nature``, ``impala``, ``impala_pooled``, ``drq``, ``drqv2``, a frozen ``resnet18`` or ``resnet50``,
        a CNN of timm as ``timm/<name>``, or your own class, called as ``backbone(in_channels, **backbone_kwargs)``
    :param features_dim: Number of features. By default, the backbone's published number.
    :param backbone_kwargs: Arguments of your class, or of ``timm.create_model``
    :param cnsn: True, or a dict of options, adds CrossNorm and SelfNorm (see ``docs/cnsn.md``)
    :param randomization: True, or a dict of options, adds the random layer (see ``docs/network_randomization.md``)
    :param published: Use those two methods as their papers do, at full strength from the first step. By default they
        start harmless, so that a short run learns as it would without them, and grow into the published ones.
    :param channels_first: Whether channels come before height and width. By default, the shortest axis is the channels.
    :param frame_channels: Channels of one frame of a stack (1 grey, 3 RGB, 4 RGB-D), or a dict of them by key
    :param image_keys: The entries of a Dict that are images. By default, those with two axes of 16 or more.
        An empty list treats any observation as a vector.
    :param value_range: The values of black and white. By default, the bounds of the space.
    :param depth_keys: The images that are depth, whose values nothing changes. By default, guessed from names and bounds.
    :param segmentation_keys: The same for images of ids (see ``docs/observations.md`` for these six options)
    :param mlp_arch: Hidden sizes of the MLP for observations without an image
    :param mlp_activation: Its activation function
    :param augmentation: Applied to the images of each training pass (see ``sb3_visgen.augmentations``)
    :param dropout: Probability of dropout after each convolution
    :param batch_norm: Add BatchNorm after each convolution
    :param spectral_norm: Add spectral norm to the second, third and fourth convolutions
    :param pretrained: For a network of timm: True for timm's ImageNet weights, a checkpoint's path, or False
    :param project: False returns the flattened maps, for policies that project them themselves. A ResNet keeps its head.
    """

    # `state_dict` records this. Version 1 had no growth.
    _version = 2
    cnsn_growth: CNSNGrowth | None
    randomization_growth: RandomizationGrowth | None
    # Set while something draws the kernels of the random layer
    kernels_are_drawn = False
    # Whether a pass has had a gradient since the last call of `train`
    _is_updating = False
    _reference_pass: _ReferencePass | None = None

    def __init__(
        self,
        observation_space: spaces.Space,
        backbone: str | type[nn.Module] = "nature",
        features_dim: int | None = None,
        *,
        backbone_kwargs: Mapping[str, Any] | None = None,
        cnsn: bool | Mapping[str, Any] = False,
        randomization: bool | Mapping[str, Any] = False,
        published: bool = False,
        channels_first: bool | Mapping[str, bool] | None = None,
        frame_channels: int | Mapping[str, int] | None = None,
        image_keys: Sequence[str] | None = None,
        value_range: ValueRange | Mapping[str, ValueRange] | None = None,
        depth_keys: Sequence[str] | None = None,
        segmentation_keys: Sequence[str] | None = None,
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
        self.published = published
        cnsn_defaults, randomization_defaults = (PUBLISHED_CNSN, PUBLISHED_RANDOMIZATION) if published else ({}, {})
        options = EncoderOptions(
            backbone=backbone,
            backbone_kwargs=backbone_kwargs or {},
            features_dim=None if features_dim is None else as_count("features_dim", features_dim),
            project=project,
            cnsn=parse_options("cnsn", cnsn, CNSNOptions, **cnsn_defaults),
            randomization=parse_options("randomization", randomization, RandomizationOptions, **randomization_defaults),
            dropout=as_number("dropout", dropout, high=1.0),
            batch_norm=batch_norm,
            spectral_norm=spectral_norm,
            pretrained=pretrained,
        )
        if needs_import(augmentation):
            warnings.warn(
                "SB3 pickles `policy_kwargs`, so this model will load only where its `augmentation` can be imported. To avoid "
                "that, pass a dotted path, an instance of `Augmentation`, or `sb3_visgen.augmentations.Transform(function)`.",
                stacklevel=2,
            )
        self._stream = RandomStream("extractor")
        rng = self._stream.rng
        observed = ObservationSpec.infer(observation_space, **layout_options(locals()))
        self.augmenter = ObservationAugmenter(observed, augmentation, rng, scaled=True, may_crop=True)
        augmented = observed.for_space(self.augmenter.output_space)
        entries = space_entries(augmented.space)
        self._image_keys = list(augmented.images)
        self._vector_keys = [key for key in entries if key not in augmented.images]
        vector_dim = sum(int(get_flattened_obs_dim(entries[key])) for key in self._vector_keys)

        _warn_of_transposed_images(observed)
        if image_keys is None:
            vectors = {key: entries[key] for key in self._vector_keys}
            _warn_of_small_images(vectors, wants_backbone=backbone != "nature" and not augmented.images)

        # A list, as Dict keys may hold dots or be names that modules reserve.
        self.encoders = nn.ModuleList(_make_encoders(augmented, options, rng))
        self.random_layer: nn.Module = nn.Identity()
        if not self.encoders and options.randomization is not None:
            self.random_layer = RandomDiagonal(vector_dim, options.randomization.low, options.randomization.high, 1.0, rng)
        self._build_join(vector_dim, options, mlp_arch, mlp_activation)

        self._has_cnsn = options.cnsn is not None
        is_built_in = backbone in BACKBONES
        self._perturbs_training = bool(self._has_cnsn or augmentation or options.dropout or batch_norm or not is_built_in)
        self._has_random_layer = options.randomization is not None
        self.cnsn_growth = CNSNGrowth(options.cnsn.warmup) if options.cnsn and options.cnsn.warmup else None
        self.randomization_growth = None
        if options.randomization is not None and not published:
            self.randomization_growth = RandomizationGrowth(fades=options.randomization.residual is None)
        self.register_load_state_dict_post_hook(keep_loading_strict)

    def _build_join(
        self, vector_dim: int, options: EncoderOptions, mlp_arch: Sequence[int], activation: type[nn.Module]
    ) -> None:
        """Create ``self.join``: the MLP if there is no image, or one layer over several entries, or else nothing."""
        parts: list[Any] = [encoder.features_dim for encoder in self.encoders]
        sizes = []
        if not parts:
            if options.cnsn or options.dropout or options.batch_norm or options.spectral_norm:
                raise ValueError(
                    f"CNSN and the regularisers need an image. Name one of {self._observation_space} in `image_keys`."
                )
            sizes = [*mlp_arch] if options.features_dim is None else [*mlp_arch[:-1], options.features_dim]
        elif options.project and (len(parts) > 1 or self._vector_keys):
            sizes, activation = parts[:1], nn.ReLU
        n_inputs = vector_dim + sum(parts)
        self.join = nn.Sequential(*create_mlp(n_inputs, -1, sizes, activation))
        self._features_dim = sizes[-1] if sizes else n_inputs

    @property
    def cnsn_strength(self) -> float:
        """How strongly CrossNorm and SelfNorm act by now, from 0 for not at all to 1 for as published."""
        return float(self._has_cnsn if self.cnsn_growth is None else self.cnsn_growth.running_strength)

    def forward(self, observations: Observations) -> th.Tensor:
        if not self.training:
            return self.encode(observations)
        if th.compiler.is_compiling():
            return self._counted(self.encode(observations))
        with self._noise_for(observations):
            features = self.encode(observations)
        if self._has_random_layer and features.requires_grad and not self.kernels_are_drawn:
            features.register_hook(_refuse_without_kernels)
        # Passes that are compared with each other must share their strength, as they do their noise.
        return self._counted(features) if self._reference_pass is None else features

    def _counted(self, features: th.Tensor) -> th.Tensor:
        if self.cnsn_growth is not None and features.requires_grad:
            self.cnsn_growth.count_pass()
        return features

    def train(self, mode: bool = True) -> "VisGenExtractor":
        self._reference_pass, self._is_updating = None, False
        # Rollouts and updates begin with this call, before they draw. Each `predict` makes it too, and is spared the time.
        if self._perturbs_training and (mode or self.training):
            notice_seeding()
        return super().train(mode)

    def _noise_for(self, observations: Observations) -> AbstractContextManager[None]:
        """
        Once a batch has passed without gradient and then with it, it keeps that noise until another batch comes.
        That is how TRPO and its like measure their step: they compare several passes over one batch.

        Any other pass without gradient in the middle of an update is a target, as in SAC and TD3, and runs in eval mode.
        Stock algorithms tell an extractor nothing about a pass, so its batch and the gradient mode are all there is to go by.
        """
        batch = to_entries(observations)
        if not self._perturbs_training or is_traced(next(iter(batch.values())).device):
            return nullcontext()
        self._stream.follow_seed()
        rng = self._stream.rng
        reference = self._reference_pass
        if reference is not None and reference.is_repeated_by(batch):
            reference.is_compared = True
        elif th.is_grad_enabled():
            self._reference_pass, self._is_updating = None, True
            return nullcontext()
        elif self._is_updating:
            return eval_mode(self)
        else:
            reference = self._reference_pass = _ReferencePass(batch, seed=int(rng.integers(2**62)))
        rng.bit_generator.state = np.random.default_rng(reference.seed).bit_generator.state
        return fork_global_rngs(reference.seed)  # For dropout, and for users' layers

    def encode(self, observations: Observations) -> th.Tensor:
        """The part of ``forward`` that can be compiled."""
        valid = unpadded_rows(observations, self._image_keys) if self._has_cnsn and self.training else None
        entries = to_entries(self.augmenter(observations))
        # A copy, as the count moves on before the backward pass.
        strength = None if self.cnsn_growth is None else self.cnsn_growth.running_strength.clone()
        parts = [encoder(entries[key], valid, strength) for key, encoder in zip(self._image_keys, self.encoders, strict=True)]
        parts += [entries[key].reshape(entries[key].shape[0], -1) for key in self._vector_keys]
        return self.join(self.random_layer(parts[0] if len(parts) == 1 else th.cat(parts, dim=1)))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *args: Any) -> None:
        add_growth(self, state, prefix, metadata)
        super()._load_from_state_dict(state, prefix, metadata, *args)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_extractor(state))


def without_noise(extractor: nn.Module) -> AbstractContextManager[None]:
    """For targets: eval mode, if training mode would perturb this extractor's features."""
    return eval_mode(extractor) if getattr(extractor, "_perturbs_training", False) else nullcontext()


class CNSNExtractor(VisGenExtractor):
    """
    :class:`VisGenExtractor` with CrossNorm and SelfNorm. Add ``randomization=True`` for both methods.

    Paper: https://arxiv.org/abs/2306.00656
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        backbone: str | type[nn.Module] = "nature",
        features_dim: int | None = None,
        *,
        backbone_kwargs: Mapping[str, Any] | None = None,
        cnsn: bool | Mapping[str, Any] = True,
        randomization: bool | Mapping[str, Any] = False,
        published: bool = False,
        channels_first: bool | Mapping[str, bool] | None = None,
        frame_channels: int | Mapping[str, int] | None = None,
        image_keys: Sequence[str] | None = None,
        value_range: ValueRange | Mapping[str, ValueRange] | None = None,
        depth_keys: Sequence[str] | None = None,
        segmentation_keys: Sequence[str] | None = None,
        mlp_arch: Sequence[int] = (64, 64),
        mlp_activation: type[nn.Module] = nn.Tanh,
        augmentation: AugmentationSpec = None,
        dropout: float = 0.0,
        batch_norm: bool = False,
        spectral_norm: bool = False,
        pretrained: bool | str | os.PathLike = True,
        project: bool = True,
    ) -> None:
        super().__init__(**own_arguments(locals()))


class RandomNetworkExtractor(VisGenExtractor):
    """
    :class:`VisGenExtractor` with a random layer, for ``NetworkRandomizationCallback``. Add ``cnsn=True`` for both.

    Paper: https://arxiv.org/abs/1910.05396
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        backbone: str | type[nn.Module] = "nature",
        features_dim: int | None = None,
        *,
        backbone_kwargs: Mapping[str, Any] | None = None,
        cnsn: bool | Mapping[str, Any] = False,
        randomization: bool | Mapping[str, Any] = True,
        published: bool = False,
        channels_first: bool | Mapping[str, bool] | None = None,
        frame_channels: int | Mapping[str, int] | None = None,
        image_keys: Sequence[str] | None = None,
        value_range: ValueRange | Mapping[str, ValueRange] | None = None,
        depth_keys: Sequence[str] | None = None,
        segmentation_keys: Sequence[str] | None = None,
        mlp_arch: Sequence[int] = (64, 64),
        mlp_activation: type[nn.Module] = nn.Tanh,
        augmentation: AugmentationSpec = None,
        dropout: float = 0.0,
        batch_norm: bool = False,
        spectral_norm: bool = False,
        pretrained: bool | str | os.PathLike = True,
        project: bool = True,
    ) -> None:
        super().__init__(**own_arguments(locals()))
