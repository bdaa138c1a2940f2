"""DrQ-v2."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_visgen.algorithms.cuda_graph import Losses
from sb3_visgen.algorithms.drq_policies import DrQv2Policy
from sb3_visgen.algorithms.pixel_algorithm import PixelAlgorithm, take_step
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.checks import as_count, as_number, own_arguments

# The arguments that the base class does not take
_KEPT_HERE = ("exploration_initial_std", "exploration_final_std", "exploration_steps", "noise_clip")


class DrQv2(PixelAlgorithm):
    """
    DrQ-v2 (Yarats et al. 2021, "Mastering Visual Continuous Control"), with the published defaults.

    All counts are agent steps, not frames.

    Paper: https://arxiv.org/abs/2107.09645

    :param policy: ``CnnPolicy``, or ``MultiInputPolicy`` for Dict observations
    :param env: The environment, with continuous actions
    :param learning_rate: Adam's rate for all networks, or a function of the remaining progress
    :param buffer_size: Size of the replay buffer
    :param learning_starts: Steps of uniform actions before the first update
    :param batch_size: Size of a minibatch
    :param tau: Rate of the target critic
    :param gamma: The discount
    :param train_freq: Steps between updates
    :param gradient_steps: Gradient steps per update
    :param n_steps: Length of the returns
    :param exploration_initial_std: Deviation of the action noise at first
    :param exploration_final_std: Its last value
    :param exploration_steps: Steps over which it falls linearly
    :param noise_clip: Bound of the noise in the target and the actor's loss
    :param augmentation: The weak augmentation, drawn separately for observation and next observation. ``crop`` is RAD.
    :param strong_augmentation: Gives half the critic's loss to this on top of the weak view, as SVEA does.
        Targets never see it.
    :param augment_actor: Train the actor on the strong view too, judged on the weak one, as SADA does
    :param augment_next: False leaves the next observation as the agent sees it when acting, as DMC-GB's SVEA does
    :param soda: True, or a dict of options, adds SODA's auxiliary task
    :param replay_buffer_class: By default ``FrameStackReplayBuffer``. ``HerReplayBuffer`` needs ``n_steps=1``.
    :param replay_buffer_kwargs: Its arguments
    :param cuda_graph: Run each update as one CUDA graph. By default, on a GPU wherever that is known to be safe
        (see ``docs/speed.md``). This is not saved, so pass it to ``load`` again.
    :param stats_window_size: Number of episodes that the logged means cover
    :param tensorboard_log: Folder for TensorBoard
    :param policy_kwargs: Arguments of the policy, such as ``features_extractor_class=CNSNExtractor``
    :param verbose: Verbosity level
    :param seed: Seed of the random generators
    :param device: The device, or ``auto``
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"CnnPolicy": DrQv2Policy, "MultiInputPolicy": DrQv2Policy}
    policy: DrQv2Policy

    def __init__(
        self,
        policy: str | type[DrQv2Policy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 2000,
        batch_size: int = 256,
        tau: float = 0.01,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 2,
        gradient_steps: int = 1,
        n_steps: int = 3,
        *,
        exploration_initial_std: float = 1.0,
        exploration_final_std: float = 0.1,
        exploration_steps: int = 100_000,
        noise_clip: float = 0.3,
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
        self.exploration_initial_std = as_number("exploration_initial_std", exploration_initial_std)
        self.exploration_final_std = as_number("exploration_final_std", exploration_final_std)
        self.exploration_steps = as_count("exploration_steps", exploration_steps)
        self.noise_clip = as_number("noise_clip", noise_clip)
        super().__init__(**own_arguments(locals(), *_KEPT_HERE))

    def _setup_model(self) -> None:
        super()._setup_model()
        self.policy.actor.noise_std.fill_(self.exploration_initial_std)

    def _on_step(self) -> None:
        done = min(self.num_timesteps / self.exploration_steps, 1.0)
        std = (1 - done) * self.exploration_initial_std + done * self.exploration_final_std
        self.policy.actor.noise_std.fill_(std)
        self.logger.record("rollout/exploration_std", std)

    def _next_values(self, next_observations: Any) -> th.Tensor:
        features = self.policy.encode(next_observations)
        actions = self.policy.actor(features, noise_clip=self.noise_clip)
        return self.policy.critic_target(features, actions).amin(1, keepdim=True)

    def _update_actor(self, actor_features: th.Tensor, critic_features: th.Tensor) -> Losses:
        actions = self.policy.actor(actor_features, noise_clip=self.noise_clip)
        loss = -self.policy.critic(critic_features, actions).amin(1).mean()
        return {"actor_loss": take_step(self.policy.actor_optimizer, loss)}
