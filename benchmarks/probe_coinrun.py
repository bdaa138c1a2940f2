"""
What the random layer does for a CoinRun policy when reward is not the bottleneck.

A copy of a trained agent imitates it through the layer, in the seen background, and then plays both splits.
"""

import argparse
import copy
import csv
from pathlib import Path

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Categorical, kl_divergence

from sb3_visgen import evaluate_generalization
from sb3_visgen.envs import make_vec_env
from sb3_visgen.layers import RandomConv

ENV = "VisGen/CoinRun-Small-v0"
ENV_KWARGS = {"level": 202, "actions": [4, 7, 8], "action_repeat": 4}  # As in zoo_configs/reduced
VELOCITY_BOXES = (0, 0, 13, 26)
LAYERS = {"published": {"residual": False}, "residual": {"residual": True}}
BATCH_SIZE = 64


def collect(teacher: PPO, seed: int) -> tuple[th.Tensor, th.Tensor]:
    """8,000 frames of the teacher's play with a fifth of its actions random, and its logits on them."""
    env, rng = make_vec_env(ENV, n_envs=32, seed=seed, env_kwargs=ENV_KWARGS), np.random.default_rng(seed)
    frames, logits, observations = [], [], env.reset()
    for _ in range(250):
        frames.append(teacher.policy.obs_to_tensor(observations)[0])
        with th.no_grad():
            distribution = teacher.policy.get_distribution(frames[-1]).distribution
        logits.append(distribution.logits)
        actions = np.where(rng.random(32) < 0.2, rng.integers(3, size=32), distribution.sample().numpy())
        observations = env.step(actions)[0]
    env.close()
    return th.cat(frames), th.cat(logits)


def imitate(teacher: PPO, layer: RandomConv, frames: th.Tensor, logits: th.Tensor, n_steps: int) -> ActorCriticPolicy:
    """Each frame gets its own kernel, or stays clean with the paper's probability of 0.1."""
    student = copy.deepcopy(teacher.policy)
    optimizer = th.optim.Adam(student.parameters(), fused=True)
    schedule = th.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=n_steps)
    for rows in th.randint(len(frames), (n_steps, BATCH_SIZE)):
        layer.weight = layer.sample(BATCH_SIZE)
        images = frames[rows].float()
        images = th.where(th.rand(BATCH_SIZE, 1, 1, 1) < 0.1, images, layer(images))
        loss = kl_divergence(Categorical(logits=logits[rows]), student.get_distribution(images).distribution).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return student


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teachers", nargs="+", type=Path, help="model files of reduced/ppo_baseline")
    parser.add_argument("--steps", type=int, default=2000, help=f"of {BATCH_SIZE} frames each")
    parser.add_argument("--output", type=Path, default=Path("probe_coinrun.csv"))
    args = parser.parse_args()
    envs = {split: make_vec_env(ENV, split, n_envs=10, env_kwargs=ENV_KWARGS) for split in ("train", "test")}
    with open(args.output, "w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["layer", "seed", "train", "test"])
        for path in args.teachers:
            teacher = PPO.load(path, device="cpu")
            data = collect(teacher, teacher.seed)
            for name, options in LAYERS.items():
                student = imitate(teacher, RandomConv(mask=VELOCITY_BOXES, **options), *data, args.steps)
                result = evaluate_generalization(student, envs, 100, deterministic=False)
                table.writerow(row := [name, teacher.seed, *(split.success_rate for split in result.values())])
                print(*row, flush=True)


if __name__ == "__main__":
    main()
