"""PPO and SAC with Network Randomization built in."""

from contextlib import ExitStack
from typing import Any

import torch as th
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.sac.policies import SACPolicy
from typing_extensions import Self

from sb3_visgen.adapters.frame_stacks import stacked_frame_channels
from sb3_visgen.algorithms.loading import StrictLoadingMixin
from sb3_visgen.checks import own_arguments
from sb3_visgen.extractors import RandomNetworkExtractor, VisGenExtractor
from sb3_visgen.methods import NetworkRandomizationCallback
from sb3_visgen.methods.randomization import RandomizationWarmup

_SETTINGS = ("fm_coef", "clean_prob", "warmup", "per_env", "redraw_interval", "fm_normalize", "fm_share")


def _with_extractor(policy_kwargs: dict[str, Any], published: bool, frame_channels: dict[str, int]) -> dict[str, Any]:
    """:param frame_channels: What the env's wrappers tell, which an extractor cannot see"""
    policy_kwargs = {"features_extractor_class": RandomNetworkExtractor, **policy_kwargs}
    options = dict(policy_kwargs.get("features_extractor_kwargs") or {})
    if published:
        options["published"] = True
    if frame_channels and issubclass(policy_kwargs["features_extractor_class"], VisGenExtractor):
        options.setdefault("frame_channels", frame_channels)
    return policy_kwargs | {"features_extractor_kwargs": options} if options else policy_kwargs


class NetRandMixin(StrictLoadingMixin):
    """Saves the settings of a ``NetworkRandomizationCallback`` with the model, and adds one to every run."""

    published: bool

    def __init__(self, _init_setup_model: bool, **arguments: Any) -> None:
        for name in (*_SETTINGS, "published"):
            setattr(self, name, arguments.pop(name))
        self.extractor_frame_channels: dict[str, int] = {}
        super().__init__(**arguments, _init_setup_model=False)  # type: ignore[call-arg]
        if _init_setup_model:  # Not in `load`, whose weights fit the extractor as it was.
            self.extractor_frame_channels = stacked_frame_channels(self.env)
            self._setup_model()

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Self:
        if "policy_kwargs" in kwargs:  # SB3 compares them with the saved ones, which name the extractor.
            saved = load_from_zip_file(path, device="cpu")[0] or {}
            added = saved.get("published", False), saved.get("extractor_frame_channels", {})
            kwargs["policy_kwargs"] = _with_extractor(kwargs["policy_kwargs"], *added)
        return super().load(path, *args, **kwargs)

    def _setup_model(self) -> None:
        self.policy_kwargs = _with_extractor(self.policy_kwargs, self.published, self.extractor_frame_channels)
        super()._setup_model()  # type: ignore[safe-super]
        self._randomization().setup()  # Bad settings fail here, before any training.

    def _randomization(self) -> NetworkRandomizationCallback:
        callback = NetworkRandomizationCallback(**{name: getattr(self, name) for name in _SETTINGS})
        callback.init_callback(self)
        return callback

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        both = CallbackList([self._randomization(), super()._init_callback(callback, progress_bar)])
        both.model = self
        return both

    def train(self, *args: Any, **kwargs: Any) -> None:
        with ExitStack() as stack:
            if not any(getattr(module, "kernels_are_drawn", False) for module in self.policy.modules()):
                callback = self._randomization()
                callback.setup()  # This call does not come from `learn`.
                callback.redraw()
                stack.enter_context(callback.while_updating())
            super().train(*args, **kwargs)  # type: ignore[misc]


class NetRandPPO(NetRandMixin, PPO):
    """
    PPO with Network Randomization. The extractor defaults to ``RandomNetworkExtractor``.

    It takes PPO's arguments and those of ``NetworkRandomizationCallback``, and saves both.

    Paper: https://arxiv.org/abs/1910.05396

    :param published: Train as the paper does from the first step. This is the extractor's argument of that name.
    """

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 2048,
        batch_size: int = 64,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        fm_coef: float = 0.002,
        clean_prob: float | Schedule = 0.1,
        published: bool = False,
        warmup: RandomizationWarmup = "default",
        per_env: bool | None = None,
        redraw_interval: int | None = None,
        fm_normalize: bool = False,
        fm_share: float = 1.0,
    ) -> None:
        super().__init__(**own_arguments(locals()))


class NetRandSAC(NetRandMixin, SAC):
    """
    SAC with Network Randomization. The extractor defaults to ``RandomNetworkExtractor``.

    It takes SAC's arguments and those of ``NetworkRandomizationCallback``, and saves both.

    Paper: https://arxiv.org/abs/1910.05396

    :param published: Train as the paper does from the first step. This is the extractor's argument of that name.
    """

    def __init__(
        self,
        policy: str | type[SACPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 256,
        tau: float = 0.005,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        ent_coef: str | float = "auto",
        target_update_interval: int = 1,
        target_entropy: str | float = "auto",
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        fm_coef: float = 0.002,
        clean_prob: float | Schedule = 0.1,
        published: bool = False,
        warmup: RandomizationWarmup = "default",
        per_env: bool | None = None,
        redraw_interval: int | None = None,
        fm_normalize: bool = False,
        fm_share: float = 1.0,
    ) -> None:
        super().__init__(**own_arguments(locals()))
