"""The networks of DrQ and DrQ-v2: one encoder, which only the critic trains, under an actor and twin critics."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp, get_actor_critic_arch
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_visgen.adapters.policies import FAMILIES, SharedEncoderAdapter
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.backbones.convnets import layer_norm_head
from sb3_visgen.extractors import VisGenExtractor
from sb3_visgen.observations.options import layout_options
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.optimizers import SoapAdam
from sb3_visgen.randomness import RandomStream


class Critic(nn.Module):
    """Twin Q-functions over one projection of the encoder's features."""

    def __init__(self, n_in: int, n_features: int, action_dim: int, arch: list[int], activation: type[nn.Module]) -> None:
        super().__init__()
        self.trunk = layer_norm_head(n_in, n_features)
        self.heads = nn.ModuleList(nn.Sequential(*create_mlp(n_features + action_dim, 1, arch, activation)) for _ in range(2))

    def forward(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Q-values of shape (batch, 2)."""
        x = th.cat([self.trunk(features), actions], dim=1)
        return th.cat([head(x) for head in self.heads], dim=1)


class Actor(nn.Module, ABC):
    _outputs_per_action: ClassVar[int]

    def __init__(self, n_in: int, n_features: int, action_dim: int, arch: list[int], activation: type[nn.Module]) -> None:
        super().__init__()
        self.trunk = layer_norm_head(n_in, n_features)
        self.head = nn.Sequential(*create_mlp(n_features, self._outputs_per_action * action_dim, arch, activation))

    @abstractmethod
    def forward(self, features: th.Tensor, deterministic: bool = False) -> th.Tensor:
        """The action to take, in [-1, 1]."""

    def summary(self, features: th.Tensor) -> dict[str, th.Tensor]:
        """What a student must match to act alike."""
        return {"action": self(features, deterministic=True)}


class GaussianActor(Actor):
    """SAC's squashed Gaussian, with the log deviation scaled into [-10, 2] by a tanh."""

    _outputs_per_action = 2

    def forward(self, features: th.Tensor, deterministic: bool = False) -> th.Tensor:
        return self._distribution(features).get_actions(deterministic)

    def summary(self, features: th.Tensor) -> dict[str, th.Tensor]:
        distribution = self._distribution(features)
        return {"action": distribution.mode(), "std": distribution.distribution.stddev}

    def action_log_prob(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        distribution = self._distribution(features)
        actions = distribution.sample()
        return actions, distribution.log_prob(actions, distribution.gaussian_actions)[:, None]

    def _distribution(self, features: th.Tensor) -> SquashedDiagGaussianDistribution:
        mean, log_std = self.head(self.trunk(features)).chunk(2, dim=1)
        distribution = SquashedDiagGaussianDistribution(mean.shape[1])
        # Validation would wait for the GPU.
        distribution.distribution = th.distributions.Normal(mean, (6 * log_std.tanh() - 4).exp(), validate_args=False)
        return distribution


class NoisyActor(Actor):
    """A deterministic actor with Gaussian noise, whose deviation the algorithm schedules."""

    _outputs_per_action = 1
    noise_std: th.Tensor

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.register_buffer("noise_std", th.ones(()))

    def forward(self, features: th.Tensor, deterministic: bool = False, noise_clip: float | None = None) -> th.Tensor:
        mean = self.head(self.trunk(features)).tanh()
        if deterministic:
            return mean
        noise = self.noise_std * th.randn_like(mean)
        actions = mean + (noise if noise_clip is None else noise.clamp(-noise_clip, noise_clip))
        # The gradient passes through the bounds.
        return actions + (actions.clamp(-1, 1) - actions).detach()


class PixelPolicy(BasePolicy):
    """
    :param observation_space: Observation space
    :param action_space: Action space
    :param lr_schedule: Learning rate schedule
    :param net_arch: Hidden sizes of the heads, or ``dict(pi=..., qf=...)``
    :param activation_fn: Their activation function
    :param trunk_dim: Size of the projection that the actor and the critic each own
    :param augmentation: The algorithm's weak augmentation. When acting, a crop is central.
    :param features_extractor_class: The encoder
    :param features_extractor_kwargs: Its arguments. Ours default to the algorithm's backbone, without a head.
    :param normalize_images: Whether to divide images by 255
    :param optimizer_class: The optimizer
    :param optimizer_kwargs: Its arguments, without the learning rate
    """

    _backbone: ClassVar[str]
    _trunk_dim: ClassVar[int]
    _actor_class: ClassVar[type[Actor]]

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        net_arch: Sequence[int] | dict[str, list[int]] = (1024, 1024),
        activation_fn: type[nn.Module] = nn.ReLU,
        trunk_dim: int | None = None,
        augmentation: AugmentationSpec = None,
        features_extractor_class: type[BaseFeaturesExtractor] = VisGenExtractor,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        is_ours = issubclass(features_extractor_class, VisGenExtractor)
        defaults = {"backbone": self._backbone, "project": False} if is_ours else {}
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class,
            defaults | (features_extractor_kwargs or {}),
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=True,
        )
        self.net_arch = net_arch if isinstance(net_arch, dict) else list(net_arch)
        self.activation_fn = activation_fn
        self.trunk_dim = trunk_dim or self._trunk_dim
        self.augmentation = [augmentation] if isinstance(augmentation, nn.Module) else augmentation  # No submodule
        self.stream = RandomStream("weak_view")
        self.augmenter = ObservationAugmenter(self.infer_spec(), augmentation, self.stream.rng, may_crop=True)
        self.features_extractor = features_extractor_class(self.augmenter.output_space, **self.features_extractor_kwargs)

        actor_arch, critic_arch = get_actor_critic_arch(self.net_arch)
        sizes = (self.features_extractor.features_dim, self.trunk_dim, get_action_dim(action_space))
        self.actor = self._actor_class(*sizes, actor_arch, activation_fn)
        self.critic = Critic(*sizes, critic_arch, activation_fn)
        self.apply(self._initialize)
        self.critic_target = copy.deepcopy(self.critic)
        self.target_extractor: BaseFeaturesExtractor | None = None

        trained = [*self.features_extractor.parameters(), *self.critic.parameters()]
        settings = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        if optimizer_class in (th.optim.Adam, th.optim.AdamW, SoapAdam) and not settings.get("foreach"):
            settings.setdefault("fused", True)
        self.actor_optimizer = optimizer_class(self.actor.parameters(), **settings)
        self.critic_optimizer = optimizer_class(trained, **settings)

    def infer_spec(self) -> ObservationSpec:
        """What the policy can tell of its observations by itself, without its algorithm's env."""
        return ObservationSpec.infer(self.observation_space, **layout_options(self.features_extractor_kwargs))

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self._predict(obs, deterministic)

    def encode(self, obs: PyTorchObs, target: bool = False) -> th.Tensor:
        """Features of observations that have been through ``augmenter``."""
        extractor = self.target_extractor if target and self.target_extractor is not None else self.features_extractor
        return self.extract_features(obs, extractor)

    def set_training_mode(self, mode: bool) -> None:
        if not mode and not any(module.training for module in self.modules()):
            return  # Each `predict` comes here, and setting the modes again would take a sixth of its time.
        self.train(mode)
        if self.target_extractor is not None:
            self.target_extractor.eval()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """SODA's networks belong to training, so a policy that is loaded by itself has none."""
        if not hasattr(self, "soda") and any(key.startswith("soda.") for key in state_dict):
            state_dict = {key: value for key, value in state_dict.items() if not key.startswith("soda.")}
        return super().load_state_dict(state_dict, *args, **kwargs)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.actor(self.encode(self.augmenter(observation)), deterministic)

    def _initialize(self, module: nn.Module) -> None:
        self.init_weights(module, nn.init.calculate_gain("relu") if isinstance(module, nn.Conv2d) else 1.0)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = ["net_arch", "activation_fn", "trunk_dim", "augmentation", "features_extractor_class"]
        names += ["features_extractor_kwargs", "optimizer_class", "optimizer_kwargs"]
        arguments = {name: getattr(self, name) for name in names}
        return {**super()._get_constructor_parameters(), **arguments, "lr_schedule": self._dummy_schedule}


FAMILIES[PixelPolicy] = SharedEncoderAdapter


class DrQPolicy(PixelPolicy):
    """The policy of :class:`DrQ`: a Gaussian actor, and a target copy of the encoder."""

    _backbone = "drq"
    _trunk_dim = 100
    _actor_class = GaussianActor
    actor: GaussianActor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.target_extractor = copy.deepcopy(self.features_extractor).eval()

    def _initialize(self, module: nn.Module) -> None:
        super()._initialize(module)
        if isinstance(module, nn.Conv2d) and module.kernel_size == (3, 3):
            # Only the centre tap, so that a signal survives eleven layers.
            centre = nn.init.orthogonal_(th.empty(module.weight.shape[:2]), nn.init.calculate_gain("relu"))
            module.weight.data.zero_()[:, :, 1, 1] = centre


class DrQv2Policy(PixelPolicy):
    """The policy of :class:`DrQv2`: a deterministic actor with scheduled noise, and no target encoder."""

    _backbone = "drqv2"
    _trunk_dim = 50
    _actor_class = NoisyActor
    actor: NoisyActor
