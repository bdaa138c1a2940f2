"""
Call robustify with no option set on the tasks of benchmarks/suite.py and on cloned agents, and play each copy on every split.

The teachers' weights are in benchmarks/weights. One that is missing is trained first.
A run that the results file already holds is skipped, so the command can be stopped and repeated.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import provenance
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from suite import SUITE, Task
from teachers import CLONE_RUNS, ENVS, clone, clone_settings

from sb3_visgen import evaluate_generalization, robustify
from sb3_visgen.envs import VisualShift
from sb3_visgen.envs.procgen.themed import reuse_servers
from sb3_visgen.observations.entries import from_entries, map_entries, to_entries

WEIGHTS = Path(__file__).with_name("weights")
METHODS = ["teacher", "env", "recordings", "last_default"]
# What robustify did by default in version 0.1.0
LAST_DEFAULT = dict(front_end=False, against=["color", "lighting", "background"])
N_RECORDED = 6000


def all_tasks(data_dir: str | None) -> dict[str, Task]:
    def cloned(name: str, unseen: list[str], episodes: int, n_envs: int = 1, **options: Any) -> dict[str, Task]:
        # A maze agent that always took its likeliest action could stay stuck at a corner.
        make_env, deterministic = partial(ENVS[name], **options), name != "maze"
        return {name: Task(make_env, unseen, PPO, clone_settings(name), n_envs, 0, episodes, deterministic)}

    return (
        SUITE
        | cloned("cartpole", ["color_hard", "video_hard"], 10, data_dir=data_dir)
        | cloned("walker", ["color_hard", "video_hard"], 20, data_dir=data_dir)
        | cloned("car", ["domain_randomize"], 10)
        | cloned("lift", ["test", "objects", "camera", "blur", "lab", "block"], 40)
        | cloned("dots", ["floor", "photo", "light"], 200, n_envs=5)
        | cloned("maze", ["test"], 50, n_envs=5)
    )


def train_teacher(name: str, task: Task) -> BaseAlgorithm:
    if name in CLONE_RUNS:
        with tempfile.TemporaryDirectory() as folder:
            return clone(name, Path(folder), 0)
    model = task.make_model(0).learn(int((1.25 if name == "catch" else 2) * task.steps))
    model.env.close()
    return model


def save_weights(model: BaseAlgorithm, name: str) -> None:
    """In half precision. SAC's target networks are left out."""
    WEIGHTS.mkdir(exist_ok=True)
    weights = {key: value.half() for key, value in model.policy.named_parameters() if "target" not in key}
    th.save({key: value.detach() for key, value in weights.items()}, WEIGHTS / f"{name}.pt")


def load_teacher(name: str, task: Task) -> BaseAlgorithm:
    if not (WEIGHTS / f"{name}.pt").is_file():
        save_weights(train_teacher(name, task), name)
    model, weights = task.make_model(0), th.load(WEIGHTS / f"{name}.pt")
    model.env.close()
    model.env = None
    for key, parameter in model.policy.named_parameters():
        parameter.data.copy_(weights[key.replace("_target", "")])
    return model


def record(model: BaseAlgorithm, task: Task, seed: int) -> dict[str, Any]:
    """Episodes of the agent's own play, as its user would record them and as ``robustify`` takes them."""
    model.set_random_seed(seed)
    frames: list[Any] = []
    ends = []
    with task.make_env("train") as env:
        while len(frames) < N_RECORDED:
            frames.append(map_entries(np.array, env.reset(seed=10**6 * (1 + seed) + len(ends))[0]))
            done = False
            while not done:
                observation, _, terminated, truncated, _ = env.step(model.predict(frames[-1])[0])
                frames.append(map_entries(np.array, observation))
                done = terminated or truncated
            ends.append(len(frames) - 1)
    columns = {key: np.stack([to_entries(frame)[key] for frame in frames]) for key in to_entries(frames[0])}
    return {"observations": from_entries(columns, frames[0]), "dones": np.isin(np.arange(len(frames)), ends)}


def measure(name: str, task: Task, method: str, seed: int, copies: Path | None) -> list[dict[str, Any]]:
    model, make_env, n_envs = load_teacher(name, task), partial(task.make_env, "train"), min(task.n_envs, 5)
    start = time.process_time()
    if method == "recordings":
        model = robustify(model, record(model, task, seed), seed=seed, progress_bar=False)
    elif method != "teacher":
        options = LAST_DEFAULT if method == "last_default" else {}
        model = robustify(model, make_env, n_envs=n_envs, seed=seed, progress_bar=False, **options)
    run = {"task": name, "method": method, "seed": seed, "cpu_seconds": round(time.process_time() - start)}
    if copies is not None:
        model.save(copies / f"{name}_{method}_{seed}.zip")
    splits = task.splits()
    splits.setdefault("blur", lambda: VisualShift(make_env(), "blur", 0.5))
    result = evaluate_generalization(model, splits, task.episodes, task.deterministic, n_envs=n_envs, video_length=0)
    return [
        run | {"split": split, "episodes": task.episodes, "return": round(played.mean, 4)} for split, played in result.items()
    ]


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """Once Miniworld has used OpenGL in a process, MuJoCo's frames in it are noise."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def measure_and_append(args: argparse.Namespace, name: str, method: str, seed: int) -> None:
    th.set_num_threads(1)
    source = {"commit": provenance.commit(), "processor": provenance.processor()}
    with reuse_servers():
        rows = measure(name, all_tasks(args.data_dir)[name], method, seed, args.copies)
    provenance.append(args.output, pd.DataFrame(rows), source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=all_tasks(None), default=all_tasks(None))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS[:2])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--data-dir", help="DMC-GB's data")
    parser.add_argument("-o", "--output", type=Path, default=Path("front_ends.csv"))
    parser.add_argument("--copies", type=Path, help="a folder in which to save the agents, for benchmarks/footage.py")
    args = parser.parse_args()
    for seed, name, method in itertools.product(args.seeds, args.tasks, args.methods):
        if method == "teacher" and seed != args.seeds[0]:
            continue
        if not provenance.is_recorded(args.output, name, method, seed):
            in_new_process(measure_and_append, args, name, method, seed)


if __name__ == "__main__":
    main()
