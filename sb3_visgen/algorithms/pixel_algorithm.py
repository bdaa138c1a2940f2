"""The one update loop of the off-policy pixel learners."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.her import HerReplayBuffer
from torch import nn
from typing_extensions import Self

from sb3_visgen.adapters.frame_stacks import keep_frame_channels
from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.algorithms.cuda_graph import GraphedUpdate, Losses
from sb3_visgen.algorithms.drq_policies import PixelPolicy
from sb3_visgen.algorithms.graph_rules import find_obstacle, modules_of, read_constants, runs_unknown_code
from sb3_visgen.algorithms.loading import StrictLoadingMixin
from sb3_visgen.algorithms.soda import Soda, SodaOptions
from sb3_visgen.algorithms.targets import update_target
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import AugmentationSpec, portable
from sb3_visgen.backbones.pretrained import Pretrained
from sb3_visgen.buffers import FrameStackReplayBuffer
from sb3_visgen.checks import NAN_ADVICE, as_count, as_number
from sb3_visgen.extractors.extractor import without_noise
from sb3_visgen.extractors.options import parse_options
from sb3_visgen.observations.entries import space_shapes
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import eval_mode
from sb3_visgen.randomness import RandomStream


def take_step(optimizer: th.optim.Optimizer, loss: th.Tensor) -> th.Tensor:
    """Minimise ``loss`` over the optimizer's parameters alone, which spares the gradients of all others."""
    optimizer.zero_grad()
    loss.backward(inputs=[parameter for group in optimizer.param_groups for parameter in group["params"]])
    optimizer.step()
    return loss.detach()


class PixelAlgorithm(StrictLoadingMixin, OffPolicyAlgorithm):
    """
    Augment, encode once, update the critic and the encoder, then the actor on the detached features.

    Subclasses say how actions are drawn and what they cost. See :class:`DrQv2` for the arguments.
    """

    policy: PixelPolicy
    policy_delay = 1
    initial_updates = 0
    encoder_tau = 1.0
    _graphed: GraphedUpdate | None = None
    # What the last call of `train` took for granted
    _constants: list[Any] | None = None

    def __init__(
        self,
        *,
        augmentation: AugmentationSpec,
        strong_augmentation: AugmentationSpec,
        augment_actor: bool,
        augment_next: bool,
        soda: bool | Mapping[str, Any],
        cuda_graph: bool | None,
        _init_setup_model: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs, sde_support=False, support_multi_env=True, supported_action_spaces=(spaces.Box,))
        self.augmentation = portable(augmentation)
        self.strong_augmentation = portable(strong_augmentation)
        self.augment_actor = augment_actor
        self.augment_next = augment_next
        self.soda = {key: portable(value) for key, value in soda.items()} if isinstance(soda, Mapping) else soda
        self.cuda_graph = cuda_graph
        if _init_setup_model:
            self._setup_model()
            # Not in `_setup_model`, which `load` calls too: a saved agent brings its own weights.
            for module in self.policy.modules():
                if isinstance(module, Pretrained):
                    module.load_pretrained()

    def _setup_model(self) -> None:
        self.tau, self.gamma = as_number("tau", self.tau, high=1.0), as_number("gamma", self.gamma, high=1.0)
        as_count("batch_size", self.batch_size)
        if self.augment_actor and not self.strong_augmentation:
            raise ValueError("`augment_actor` needs a `strong_augmentation`.")
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self._convert_train_freq()
        if self.env is not None:
            self._setup_replay_buffer()
        policy_kwargs = {"augmentation": self.augmentation, **self.policy_kwargs}
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **policy_kwargs)  # type: ignore[assignment]

        self._streams = [self.policy.stream, RandomStream("strong_view"), RandomStream("soda")]
        if (options := parse_options("soda", self.soda, SodaOptions)) is not None:
            # In the policy, so that its copy of the encoder shares any random kernel and is saved.
            self.policy.soda = Soda(self.policy, options)
        self._observed: ObservationSpec | None = None
        self._setup_augmenters()
        self.policy.to(self.device)
        if self.cuda_graph and self.device.type != "cuda":
            raise ValueError(f"`cuda_graph` needs a CUDA device, but this model is on {self.device}.")

    def _setup_augmenters(self) -> None:
        """They follow ``observation_layout``, which may be set after the model is made."""
        keep_frame_channels(self, self.env)
        observed = model_spec(self)
        if observed == self._observed:
            return
        self._observed, policy = observed, self.policy
        weak_rng, strong_rng, soda_rng = (stream.rng for stream in self._streams)
        if observed != policy.infer_spec():  # Or else the policy has made the same.
            augmenter = ObservationAugmenter(observed, policy.augmentation, weak_rng, may_crop=True)
            policy.augmenter = augmenter.to(self.device).train(policy.training)
        weak_view = observed.for_space(policy.augmenter.output_space)
        self._strong_augmenter = ObservationAugmenter(weak_view, self.strong_augmentation, strong_rng).to(self.device)
        if (soda := getattr(policy, "soda", None)) is not None:
            soda.augmenter = ObservationAugmenter(weak_view, soda.options.augmentation, soda_rng).to(self.device)

    def _setup_graph(self) -> None:
        """Keep ``_graphed`` while it is true to the model, and otherwise make a new one if the update can be recorded."""
        if not (self.device.type == "cuda" if self.cuda_graph is None else self.cuda_graph):
            self._graphed = None
            return
        modules, optimizers = modules_of(self.policy, self._strong_augmenter), self._update_optimizers()
        earlier, self._constants = self._constants, read_constants(self, modules, optimizers)
        if earlier not in (None, self._constants):
            self._graphed = None  # Recording takes long, so it waits until two calls in a row agree.
        elif self._graphed is None and self._can_record(modules):
            self._graphed = GraphedUpdate(self._update, optimizers, self.device)

    def _can_record(self, modules: list[nn.Module]) -> bool:
        """With ``cuda_graph=True``, the user vouches for any code from elsewhere."""
        obstacle = find_obstacle(modules, self._update_optimizers())
        if self.cuda_graph and obstacle:
            raise ValueError(f"A CUDA graph does not fit this model: {obstacle}. Leave `cuda_graph` out.")
        return bool(self.cuda_graph) or not (obstacle or runs_unknown_code(self, modules))

    def _update_optimizers(self) -> list[th.optim.Optimizer]:
        """Those that ``_update`` steps."""
        return [self.policy.actor_optimizer, self.policy.critic_optimizer]

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self._graphed = None  # It would step the optimizer states that have just been replaced.

    def _setup_replay_buffer(self) -> None:
        """An agent that is loaded without an env gets no buffer until it learns."""
        if self.replay_buffer is not None:
            return
        buffer_class = self.replay_buffer_class or FrameStackReplayBuffer
        returns = {"n_steps": self.n_steps, "gamma": self.gamma} if self.n_steps > 1 else {}
        if returns and not issubclass(buffer_class, NStepReplayBuffer):
            raise ValueError(f"{buffer_class.__name__} has no n-step returns. Set `n_steps=1`, or use another buffer.")
        kwargs: dict[str, Any] = {"device": self.device, "n_envs": self.n_envs, **returns, **self.replay_buffer_kwargs}
        if issubclass(buffer_class, HerReplayBuffer):
            kwargs["env"] = self.env
        self.replay_buffer = buffer_class(self.buffer_size, self.observation_space, self.action_space, **kwargs)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        normalize = self._vec_normalize_env
        if normalize is not None and space_shapes(normalize.observation_space) != space_shapes(self.observation_space):
            # SB3 fills the replay buffer from VecNormalize, past any wrapper around it.
            raise ValueError(
                "Off-policy, VecNormalize must come after VecTransposeImage and VecFrameStack. In a zoo config, set "
                "`vec_env_wrapper: stable_baselines3.common.vec_env.VecTransposeImage`, and stack frames there too."
            )
        self._setup_replay_buffer()
        self._setup_augmenters()
        self._graphed = self._constants = None
        if self.cuda_graph:
            self._can_record(modules_of(self.policy, self._strong_augmenter))  # It raises before any step is taken.
        for module in (*self.policy.modules(), self._strong_augmenter):
            if isinstance(module, ObservationAugmenter):
                module.prepare()
        return super()._setup_learn(*args, **kwargs)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        name = tb_log_name or type(self).__name__
        return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)

    def train(self, gradient_steps: int, batch_size: int) -> None:
        assert self.replay_buffer is not None
        self.policy.set_training_mode(True)
        self._update_learning_rate([self.policy.actor_optimizer, self.policy.critic_optimizer])
        soda: Soda | None = getattr(self.policy, "soda", None)
        for stream in self._streams:
            stream.follow_seed()
        self._setup_graph()
        if self._n_updates == 0:
            gradient_steps = max(gradient_steps, self.initial_updates)
        history = defaultdict(list)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, self._vec_normalize_env)
            if self._graphed is not None:
                losses = self._graphed(batch, branch=self._n_updates % self.policy_delay == 0)
            else:
                losses = self._update(batch)
            if soda is not None and self._n_updates % soda.interval == 0:
                batch = self.replay_buffer.sample(soda.batch_size, self._vec_normalize_env)
                losses["soda_loss"] = soda.update(self.policy, batch.observations)
            self._n_updates += 1
            for name, value in losses.items():
                history[name].append(value)
        self._log_losses(history)

    def _log_losses(self, history: dict[str, list[th.Tensor]]) -> None:
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        means = th.stack([th.stack(values).mean() for values in history.values()]).tolist() if history else []
        for name, mean in zip(history, means, strict=True):
            self.logger.record(f"train/{name}", mean)
            if not math.isfinite(mean):
                raise FloatingPointError(f"The {name} is {mean} at step {self.num_timesteps:,}. {NAN_ADVICE}")

    def _update(self, batch: Any) -> Losses:
        policy = self.policy
        observations = policy.augmenter(batch.observations)
        with th.no_grad(), without_noise(policy.features_extractor):
            discounts = self.gamma if batch.discounts is None else batch.discounts
            with nullcontext() if self.augment_next else eval_mode(policy.augmenter):
                next_observations = policy.augmenter(batch.next_observations)
            targets = batch.rewards + (1 - batch.dones) * discounts * self._next_values(next_observations)

        # Separate passes: in one batch, CrossNorm and BatchNorm would carry the strong view into the weak one.
        views = [policy.encode(observations)]
        if self.strong_augmentation:
            views.append(policy.encode(self._strong_augmenter(observations)))
        errors = [(policy.critic(features, batch.actions) - targets).square().mean(0).sum() for features in views]
        losses = {"critic_loss": take_step(policy.critic_optimizer, th.stack(errors).mean())}

        if self._n_updates % self.policy_delay == 0:
            # The critic always judges the weak view.
            seen = th.cat(views if self.augment_actor else views[:1]).detach()
            losses |= self._update_actor(seen, views[0].detach().repeat(len(seen) // len(views[0]), 1))
            update_target(policy.critic.heads, policy.critic_target.heads, self.tau)
            trunk_tau = self.tau if policy.target_extractor is None else self.encoder_tau
            update_target(policy.critic.trunk, policy.critic_target.trunk, trunk_tau)
            if policy.target_extractor is not None:
                update_target(policy.features_extractor, policy.target_extractor, self.encoder_tau)
        return losses

    @abstractmethod
    def _next_values(self, next_observations: Any) -> th.Tensor:
        """The value to bootstrap from, of shape (batch, 1)."""

    @abstractmethod
    def _update_actor(self, actor_features: th.Tensor, critic_features: th.Tensor) -> Losses: ...

    def _excluded_save_params(self) -> list[str]:
        graph = ["cuda_graph", "_graphed", "_constants"]
        return [*super()._excluded_save_params(), "_strong_augmenter", "_streams", "_observed", *graph]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts = ["policy", "policy.actor_optimizer", "policy.critic_optimizer"]
        return state_dicts + (["policy.soda.optimizer"] if hasattr(self.policy, "soda") else []), []
