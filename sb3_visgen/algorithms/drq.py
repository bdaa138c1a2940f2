"""DrQ."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_visgen.algorithms.cuda_graph import Losses
from sb3_visgen.algorithms.drq_policies import DrQPolicy
from sb3_visgen.algorithms.pixel_algorithm import PixelAlgorithm, take_step
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.checks import as_count, as_number, own_arguments

# The arguments that the base class does not take
_KEPT_HERE = ("encoder_tau", "policy_delay", "initial_updates", "initial_ent_coef", "ent_coef_learning_rate")


class DrQ(PixelAlgorithm):
    """
    SAC with shifted images (Kostrikov et al. 2020), with the defaults of the DMControl Generalization Benchmark.

    Paper: https://arxiv.org/abs/2004.13649

    It takes the arguments of :class:`DrQv2`, except those of the action noise, and also these:

    :param encoder_tau: Rate of the target encoder and of the target critic's projection
    :param policy_delay: Critic updates per update of the actor, the temperature and the targets
    :param initial_updates: Gradient steps of the first update
    :param initial_ent_coef: The temperature at first
    :param ent_coef_learning_rate: Adam's rate for the temperature
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"CnnPolicy": DrQPolicy, "MultiInputPolicy": DrQPolicy}
    policy: DrQPolicy

    def __init__(
        self,
        policy: str | type[DrQPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 500_000,
        learning_starts: int = 1000,
        batch_size: int = 128,
        tau: float = 0.01,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        n_steps: int = 1,
        *,
        encoder_tau: float = 0.05,
        policy_delay: int = 2,
        initial_updates: int = 1000,
        initial_ent_coef: float = 0.1,
        ent_coef_learning_rate: float = 1e-4,
        augmentation: AugmentationSpec = "shift",
        strong_augmentation: AugmentationSpec = None,
        augment_actor: bool = False,
        augment_next: bool = True,
        soda: bool | Mapping[str, Any] = False,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        cuda_graph: bool | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.encoder_tau = as_number("encoder_tau", encoder_tau, high=1.0)
        self.policy_delay = as_count("policy_delay", policy_delay)
        self.initial_updates = as_count("initial_updates", initial_updates, minimum=0)
        self.initial_ent_coef = as_number("initial_ent_coef", initial_ent_coef, low=1e-12)
        self.ent_coef_learning_rate = as_number("ent_coef_learning_rate", ent_coef_learning_rate)
        super().__init__(**own_arguments(locals(), *_KEPT_HERE))

    def _setup_model(self) -> None:
        super()._setup_model()
        self.log_ent_coef = th.tensor(math.log(self.initial_ent_coef), device=self.device, requires_grad=True)
        self.ent_coef_optimizer = th.optim.Adam(
            [self.log_ent_coef], self.ent_coef_learning_rate, betas=(0.5, 0.999), fused=True
        )

    def _next_values(self, next_observations: Any) -> th.Tensor:
        actions, log_prob = self.policy.actor.action_log_prob(self.policy.encode(next_observations))
        q_values = self.policy.critic_target(self.policy.encode(next_observations, target=True), actions)
        return q_values.amin(1, keepdim=True) - self.log_ent_coef.exp() * log_prob

    def _update_actor(self, actor_features: th.Tensor, critic_features: th.Tensor) -> Losses:
        actions, log_prob = self.policy.actor.action_log_prob(actor_features)
        ent_coef = self.log_ent_coef.exp()
        loss = (ent_coef.detach() * log_prob - self.policy.critic(critic_features, actions).amin(1, keepdim=True)).mean()
        # The target entropy is minus the number of actions.
        ent_coef_loss = ent_coef * (get_action_dim(self.action_space) - log_prob.detach()).mean()
        return {
            "actor_loss": take_step(self.policy.actor_optimizer, loss),
            "ent_coef_loss": take_step(self.ent_coef_optimizer, ent_coef_loss),
            "ent_coef": ent_coef.detach(),
        }

    def _update_optimizers(self) -> list[th.optim.Optimizer]:
        return [*super()._update_optimizers(), self.ent_coef_optimizer]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "ent_coef_optimizer"], ["log_ent_coef"]
