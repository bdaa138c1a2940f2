"""The augmentation baselines of the Network Randomization paper (Appendix C)."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_visgen._observations import from_entries, map_entries, take_rows, to_entries
from sb3_visgen._sb3 import check_not_nested
from sb3_visgen.augmentations import Cutout
from sb3_visgen.augmentations._spec import AugmentationSpec
from sb3_visgen.extractors._augmenter import ObservationAugmenter
from sb3_visgen.layers._rng import seeded_rng


def _like(tensor: th.Tensor, array: np.ndarray) -> np.ndarray:
    rounds = tensor.is_floating_point() and np.issubdtype(array.dtype, np.integer)
    return (tensor.round() if rounds else tensor).cpu().numpy().astype(array.dtype)


class _AugmentedEnv(VecEnvWrapper):
    def __init__(self, venv: VecEnv, augmenter: ObservationAugmenter, device: th.device) -> None:
        super().__init__(venv)
        self._augmenter, self._device = augmenter, device
        self._draws = [augmentation.sample(self.num_envs) for augmentation in augmenter.augmentations()]
        self.clean_obs: Any = None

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
        for augmentation, draws in zip(self._augmenter.augmentations(), self._draws, strict=True):
            rows = np.flatnonzero(new_episodes | isinstance(augmentation, Cutout))
            draws[rows] = augmentation.sample(len(rows))
        self.clean_obs = obs
        return self._apply(obs, self._draws)

    def _apply(self, obs: Any, draws: list[th.Tensor]) -> Any:
        changed = to_entries(self._augmenter(obs_as_tensor(obs, self._device), draws))
        return from_entries({key: _like(changed[key], value) for key, value in to_entries(obs).items()}, obs)


class EpisodeAugmentationCallback(BaseCallback):
    """
    Show an on-policy agent augmented observations while it trains, with one draw per episode. Cutout draws every step.

    The agent acts on what it then learns from, so PPO's ratio stays valid. Evaluation envs are left clean.

    :param augmentation: See ``sb3_visgen.augmentations``
    :param verbose: Verbosity level
    """

    def __init__(self, augmentation: AugmentationSpec, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.augmentation = augmentation

    def _on_training_start(self) -> None:
        check_not_nested(self)
        model = self.model
        if not isinstance(model, OnPolicyAlgorithm):
            raise ValueError(
                f"{type(model).__name__} would keep these observations. Set the extractor's `augmentation` instead."
            )
        rng, layout = seeded_rng(7, model.num_timesteps), model.policy.features_extractor_kwargs
        augmenter = ObservationAugmenter(model.observation_space, self.augmentation, rng, layout=layout)
        env = self.training_env  # An exception in an update can leave an earlier run's wrapper.
        self._env = _AugmentedEnv(env.venv if isinstance(env, _AugmentedEnv) else env, augmenter, model.device)
        model._last_obs = self._env.show(model._last_obs, np.ones(model.n_envs, dtype=bool))
        self._on_rollout_end()

    # `learn` hands `model.env` to each rollout. While that runs, the model has its own env back, as `EvalCallback`
    # needs the same wrappers on both envs to synchronise their statistics.
    def _on_rollout_start(self) -> None:
        self.model.env = self._env.venv

    def _on_rollout_end(self) -> None:
        self.model.env = self._env

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self.model.env, self.model._last_obs = self._env.venv, self._env.clean_obs
