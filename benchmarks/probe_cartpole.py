"""
What CNSN does for DrQ-v2's encoder when reward is not the bottleneck.

The encoder learns to read cartpole's pose from one frame in the seen colours, and is scored by R² under other looks.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from sklearn.metrics import r2_score
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_visgen import VisGenExtractor

SIZE = 40
BATCH_SIZE = 32
SPLITS = ("train", "color_hard", "video_easy", "video_hard")
METHODS = {"plain": False, "cnsn": True, "cnsn_reduced": {"p": 0.25, "batch_norm": False}}


def collect(split: str, n_episodes: int, first_seed: int) -> tuple[th.Tensor, th.Tensor]:
    """Frames under random actions, with the cart's place and the pole's cosine and sine."""
    rows = []
    options = {"image_size": SIZE, "frame_stack": 1, "action_repeat": 20, "fast_render": True}
    with gym.make("VisGen/DMC-cartpole-swingup-v0", split=split, **options) as env:
        for seed in range(first_seed, first_seed + n_episodes):
            env.reset(seed=seed)
            steps = map(env.step, np.random.default_rng(seed).uniform(-1, 1, (40, 1)))
            rows += [(frame, info["state"][:3]) for frame, *_, info in steps]
    frames, poses = (th.tensor(np.array(column)) for column in zip(*rows, strict=True))
    return frames / 255, poses


def train(method: str, frames: th.Tensor, poses: th.Tensor, stops: list[int], seed: int) -> Iterator[tuple[int, nn.Module]]:
    """Yield the network, in eval mode, after each of these numbers of steps."""
    th.manual_seed(seed)
    encoder = VisGenExtractor(spaces.Box(0, 255, (3, SIZE, SIZE), np.uint8), "drqv2", cnsn=METHODS[method], published=True)
    network = nn.Sequential(encoder, nn.Linear(encoder.features_dim, 3))
    for module in network.modules():  # Orthogonal, as in DrQ-v2
        BasePolicy.init_weights(module, nn.init.calculate_gain("relu") if isinstance(module, nn.Conv2d) else 1.0)
    optimizer = th.optim.Adam(network.parameters(), 3e-4, fused=True)
    for step, rows in enumerate(th.randint(len(frames), (max(stops), BATCH_SIZE)), start=1):
        optimizer.zero_grad()
        F.mse_loss(network(frames[rows]), poses[rows]).backward()
        optimizer.step()
        if step in stops:
            yield step, network.eval()
            network.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", type=int, default=[1500], help=f"when to score; of {BATCH_SIZE} frames each")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("probe_cartpole.csv"))
    args = parser.parse_args()
    data, tests = collect("train", 40, 0), [collect(split, 15, 1000) for split in SPLITS]
    with open(args.output, "w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["method", "seed", "steps", *SPLITS])
        for seed in args.seeds:
            for method in METHODS:
                for step, network in train(method, *data, args.steps, seed):
                    with th.no_grad():
                        scores = [round(r2_score(poses, network(frames)), 3) for frames, poses in tests]
                    table.writerow(row := [method, seed, step, *scores])
                    print(*row, flush=True)


if __name__ == "__main__":
    main()
