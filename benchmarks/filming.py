"""Film the tasks of benchmarks/front_ends.py in new looks, and play both agents there to know the truth."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from arm import ShortLift
from front_ends import load_teacher
from stable_baselines3.common.base_class import BaseAlgorithm
from suite import Task

from sb3_visgen import evaluate_generalization
from sb3_visgen.envs import VisualShift
from sb3_visgen.observations.entries import from_entries, map_entries, to_entries

N_FRAMES = 300
# Long episodes are cut, so that the footage has several of them.
_MAX_EPISODE_FRAMES = 60


class Filmed(NamedTuple):
    """The footage of a look, and the mean return there of the teacher and of its robust copy."""

    footage: Any
    original: float
    robust: float


def _fixed(env: Any) -> gym.Env:
    """Maze and Lift draw their textures, and Lift its camera, for each episode. A real place has one of each."""
    game = env.unwrapped
    if isinstance(env, ShortLift):
        game.looks, move = game.looks[:1], env._move_camera
        env._move_camera = lambda rng: move(np.random.default_rng(0))
    else:
        game._themes = {surface: themes[:1] for surface, themes in game._themes.items()}
    return env


def look_of(task: Task, look: str) -> Callable[[], gym.Env]:
    """A split, one look of it as ``split_fixed``, or a shift of the training split as ``name=strength``."""
    if look.endswith("_fixed"):
        return lambda: _fixed(task.make_env(look.removesuffix("_fixed")))
    if "=" not in look:
        return partial(task.make_env, look)
    shift, strength = look.split("=")
    return lambda: VisualShift(task.make_env("train"), shift, float(strength))


def load_copy(folder: Path, name: str, task: Task) -> BaseAlgorithm:
    """The footage beside it is of its own play, so the folder must hold the copies of one seed only."""
    paths = list(folder.glob(f"{name}_env_*.zip"))
    if len(paths) != 1:
        raise ValueError(f"{folder} must hold one copy of {name} that was made from an env, but it has {len(paths)}.")
    return task.algorithm.load(paths[0], device="cpu")


def play(model: BaseAlgorithm, task: Task, look: str, episodes: int) -> float:
    splits, n_envs = {look: look_of(task, look)}, min(task.n_envs, 5)
    return evaluate_generalization(model, splits, episodes, task.deterministic, n_envs=n_envs, video_length=0)[look].mean


def film(model: BaseAlgorithm, make_env: Callable[[], gym.Env]) -> Any:
    """Observations of the agent's own play, in other episodes than those that it is judged on."""
    model.set_random_seed(0)
    frames: list[Any] = []
    seeds = count(10**7)  # Successive ones go through all of a split's videos.
    with make_env() as env:
        while len(frames) < N_FRAMES:
            observation, _ = env.reset(seed=next(seeds))
            for _ in range(min(_MAX_EPISODE_FRAMES, N_FRAMES - len(frames))):
                frames.append(map_entries(np.array, observation))
                observation, _, terminated, truncated, _ = env.step(model.predict(observation)[0])
                if terminated or truncated:
                    break
    return from_entries({key: np.stack([to_entries(x)[key] for x in frames]) for key in to_entries(frames[0])}, frames[0])


def filmed(folder: Path, name: str, task: Task, look: str) -> Filmed:
    """It is kept in the folder of the copies. Shifts get half of the task's episodes, as they are many."""
    if not (path := folder / f"{name}_{look}.pt").is_file():
        agents, episodes = (load_teacher(name, task), load_copy(folder, name, task)), task.episodes // (1 + ("=" in look))
        th.save((film(agents[1], look_of(task, look)), *(play(agent, task, look, episodes) for agent in agents)), path)
    return Filmed(*th.load(path, weights_only=False))
