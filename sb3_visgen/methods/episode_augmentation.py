"""The augmentation baselines of the Network Randomization paper (Appendix C)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from typing_extensions import Unpack

from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.augmentations import Cutout
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.methods.attachment import AttachedCallback
from sb3_visgen.observations.entries import from_entries, map_entries, take_rows, to_dtype, to_entries, to_tensors
from sb3_visgen.observations.options import Layout, check_layout
from sb3_visgen.randomness import named_rng


class _AugmentedEnv(VecEnvWrapper):
    def __init__(self, venv: VecEnv, augmenter: ObservationAugmenter, device: th.device) -> None:
        super().__init__(venv)
        self._augmenter, self._device = augmenter, device
        self._draws = [augmentation.sample(self.num_envs) for augmentation in augmenter.augmentations]

    def reset(self) -> VecEnvObs:
        return self.show(self.venv.reset(), np.ones(self.num_envs, dtype=bool))

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        for env in np.flatnonzero(dones):
            if (last := infos[env].get("terminal_observation")) is not None:
                batch = map_entries(lambda value: np.array([value]), last)
                changed = self._apply(batch, [draws[env : env + 1] for draws in self._draws])
                infos[env]["terminal_observation"] = take_rows(changed, 0)
        return self.show(obs, dones), rewards, dones, infos

    def show(self, obs: Any, new_episodes: np.ndarray) -> Any:
        for augmentation, draws in zip(self._augmenter.augmentations, self._draws, strict=True):
            rows = np.flatnonzero(new_episodes | isinstance(augmentation, Cutout))
            draws[rows] = augmentation.sample(len(rows))
        return self.repeat(obs)

    def repeat(self, obs: Any) -> Any:
        self.clean_obs = obs
        return self._apply(obs, self._draws)

    def _apply(self, obs: Any, draws: list[th.Tensor]) -> Any:
        entries = to_entries(obs)
        changed = to_entries(self._augmenter(to_tensors(obs, self._device), draws))
        for key, _, _ in self._augmenter.by_image():
            entries[key] = to_dtype(changed[key].cpu().numpy(), entries[key].dtype)
        return from_entries(entries, obs)


class EpisodeAugmentationCallback(AttachedCallback):
    """
    Show an on-policy agent augmented observations while it trains, with one draw per episode. Cutout draws every step.

    The agent acts on what it then learns from, so PPO's ratio stays valid. Evaluation envs are left clean.

    Paper: https://arxiv.org/abs/1910.05396 (Appendix C)

    :param augmentation: See ``sb3_visgen.augmentations``
    :param verbose: Verbosity level
    :param layout: Options that describe the observation (see ``docs/observations.md``). By default, the model's.
    """

    def __init__(self, augmentation: AugmentationSpec, verbose: int = 0, **layout: Unpack[Layout]) -> None:
        super().__init__(verbose)
        self.augmentation = augmentation
        self.layout = check_layout(layout)

    def setup(self) -> None:
        model = self.model
        if not isinstance(model, OnPolicyAlgorithm):
            raise ValueError(
                f"{type(model).__name__} would keep these observations. Set the extractor's `augmentation` instead."
            )
        rng = named_rng("episodes", model.num_timesteps)
        augmenter = ObservationAugmenter(model_spec(model, self.layout), self.augmentation, rng, repeatable=True)
        self._env = _AugmentedEnv(self.training_env, augmenter.to(model.device), model.device)
        self._env.show(model._last_obs, np.ones(model.n_envs, dtype=bool))

    @contextmanager
    def around_rollout(self, env: VecEnv) -> Iterator[VecEnv]:
        self._env.venv, self.model._last_obs = env, self._env.repeat(self.model._last_obs)
        try:
            yield self._env
        finally:
            self.model._last_obs = self._env.clean_obs
