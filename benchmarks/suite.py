"""Six cheap and unlike tasks on which defaults are chosen and measured. Stock SB3 learns each in minutes on one core."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from first_person import DOOM_LOOKS, ROOM_LOOKS, DefendTheCenter, one_room
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from tasks import TASKS, policy_name

from sb3_visgen.envs import native_pool


@dataclass(frozen=True)
class Task:
    """
    :param make_env: From a split's name to an env. The seen split is ``train``.
    :param unseen: The other splits
    :param algorithm: The stock algorithm
    :param settings: Its arguments
    :param n_envs: Parallel envs in training
    :param steps: About the steps that the stock algorithm needs to play well
    :param episodes: Of each split in an evaluation
    :param deterministic: Whether an evaluation takes the most likely actions
    """

    make_env: Callable[[str], gym.Env]
    unseen: Sequence[str]
    algorithm: type[BaseAlgorithm]
    settings: dict[str, Any]
    n_envs: int
    steps: int
    episodes: int
    deterministic: bool = True

    def make_model(self, seed: int, algorithm: type[BaseAlgorithm] | None = None, **policy_kwargs: Any) -> BaseAlgorithm:
        """An untrained model in the seen split. Close its env before you play another split."""
        env = native_pool(make_vec_env(partial(self.make_env, "train"), self.n_envs, seed))
        # SB3's own Adam, in its faster form
        adam = {"fused": True, "eps": 1e-5 if self.algorithm is PPO else 1e-8}
        settings = copy.deepcopy(self.settings)
        settings["policy_kwargs"] = {**settings.get("policy_kwargs", {}), "optimizer_kwargs": adam, **policy_kwargs}
        return (algorithm or self.algorithm)(policy_name(env.observation_space), env, seed=seed, device="cpu", **settings)

    def splits(self) -> dict[str, Callable[[], gym.Env]]:
        """As ``evaluate_generalization`` takes them."""
        return {split: partial(self.make_env, split) for split in ("train", *self.unseen)}


def _game(name: str, split: str) -> gym.Env:
    return gym.make(f"VisGen/{name}-v0", split=split)


_GAME_SPLITS = ["color_hard", "moving_background"]
# Where a task has a config in zoo_configs/, the settings are those of its baseline.
_COLLECT = dict(n_steps=16, batch_size=128, n_epochs=3, learning_rate=5e-4, gamma=0.8, ent_coef=0.04)
_CATCH = _COLLECT | dict(gamma=0.95, ent_coef=0.01)
_COINRUN = dict(n_steps=32, batch_size=64, n_epochs=3, gamma=0.97, ent_coef=0.02, vf_coef=0.1)
_FIRST_PERSON = dict(n_steps=64, batch_size=128, n_epochs=3, gamma=0.95, ent_coef=0.01)
_DOOM = _FIRST_PERSON | dict(learning_rate=5e-4, ent_coef=0.0)
_CONTINUOUS = dict(buffer_size=20_000, learning_starts=1000, batch_size=32, gamma=0.9, tau=0.05, ent_coef=0.02)
_CONTINUOUS["policy_kwargs"] = dict(features_extractor_kwargs=dict(features_dim=128))

SUITE = {
    "collect": Task(partial(_game, "Collect"), _GAME_SPLITS, PPO, _COLLECT, 32, 10_240, 200),
    "catch": Task(partial(_game, "Catch"), _GAME_SPLITS, PPO, _CATCH, 32, 204_800, 200),
    "coinrun": Task(TASKS["coinrun"], ["test"], PPO, _COINRUN, 32, 28_672, 100, deterministic=False),
    "continuous": Task(partial(_game, "CollectContinuous"), _GAME_SPLITS, SAC, _CONTINUOUS, 4, 7168, 200),
    "doom": Task(DefendTheCenter, list(DOOM_LOOKS)[1:], PPO, _DOOM, 8, 51_200, 20, deterministic=False),
    "room": Task(one_room, list(ROOM_LOOKS)[1:], PPO, _FIRST_PERSON, 8, 10_240, 50, deterministic=False),
}
