"""
Train stock SB3 and the papers' methods, with no option set, on the tasks of benchmarks/suite.py.

A run that the results file already holds is skipped, so the command can be stopped and repeated.
"""

import argparse
import copy
import itertools
import time
from pathlib import Path
from typing import Any

import pandas as pd
import provenance
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from suite import SUITE, Task

from sb3_visgen import CNSNExtractor, NetRandPPO, NetRandSAC, evaluate_generalization
from sb3_visgen.envs.procgen.themed import reuse_servers

METHODS = ["stock", "cnsn", "netrand"]
# The multiples of a task's steps at which an agent is played. The last ends the run, and has the unseen splits too.
STAGES = [1.0, 1.25, 2.0]


def make_model(task: Task, method: str, seed: int) -> BaseAlgorithm:
    if method == "cnsn":
        return task.make_model(seed, features_extractor_class=CNSNExtractor)
    if method == "netrand":
        return task.make_model(seed, NetRandPPO if task.algorithm is PPO else NetRandSAC)
    return task.make_model(seed)


class Snapshots(BaseCallback):
    """Keeps the weights at each stage, to be played once the training env is closed."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.weights: dict[float, dict[str, th.Tensor]] = {}

    def _on_rollout_start(self) -> None:
        for stage in STAGES:
            if stage not in self.weights and self.model.num_timesteps >= stage * self.steps:
                self.weights[stage] = copy.deepcopy(self.model.policy.state_dict())

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


def strength(model: BaseAlgorithm, method: str) -> float:
    if method == "stock":
        return 0.0
    extractor: Any = model.policy.features_extractor or model.policy.actor.features_extractor
    return float(extractor.randomization_growth.strength) if method == "netrand" else extractor.cnsn_strength


def measure(name: str, method: str, seed: int) -> list[dict[str, Any]]:
    task = SUITE[name]
    model, snapshots, start = make_model(task, method, seed), Snapshots(task.steps), time.process_time()
    model.learn(int(STAGES[-1] * task.steps), snapshots)
    run = {"task": name, "method": method, "seed": seed, "cpu_seconds": round(time.process_time() - start)}
    model.env.close()
    rows = []
    for stage, weights in snapshots.weights.items():
        model.policy.load_state_dict(weights)
        splits = {split: env for split, env in task.splits().items() if split == "train" or stage == STAGES[-1]}
        result = evaluate_generalization(model, splits, task.episodes, task.deterministic, n_envs=5, video_length=0)
        state = {"stage": stage, "steps": int(stage * task.steps), "strength": round(strength(model, method), 3)}
        for split, played in result.items():
            rows.append(run | state | {"split": split, "episodes": task.episodes, "return": round(played.mean, 4)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=SUITE, default=SUITE)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("-o", "--output", type=Path, default=Path("defaults.csv"))
    args = parser.parse_args()
    th.set_num_threads(1)
    source = {"commit": provenance.commit(), "processor": provenance.processor()}
    for seed, task, method in itertools.product(args.seeds, args.tasks, args.methods):
        if not provenance.is_recorded(args.output, task, method, seed):
            provenance.append(args.output, pd.DataFrame(measure(task, method, seed)), source)


if __name__ == "__main__":
    with reuse_servers():  # CoinRun's test split would start 15 processes for each run.
        main()
