"""
What each method does for the encoder when reward is not the bottleneck.

The drqv2 encoder learns to read cartpole's pose from one frame in the seen colours, and is scored by R² under other looks.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from sklearn.metrics import r2_score
from torch import nn

from sb3_visgen import VisGenExtractor, layers

SIZE = 40
SPLITS = ("train", "color_hard", "video_easy", "video_hard")
METHODS = {
    "plain": (False, nn.Identity),
    "CNSN": (True, nn.Identity),
    "random layer": (False, layers.RandomConv),
    "residual random layer": (False, lambda: layers.RandomConv(residual=True)),
}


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


def train(method: str, frames: th.Tensor, poses: th.Tensor, n_steps: int, seed: int) -> nn.Module:
    th.manual_seed(seed)
    cnsn, make_layer = METHODS[method]
    encoder = VisGenExtractor(spaces.Box(0, 255, (3, SIZE, SIZE), np.uint8), "drqv2", cnsn=cnsn)
    network = nn.Sequential(make_layer(), encoder, nn.Linear(encoder.features_dim, 3))
    optimizer = th.optim.Adam(network.parameters(), fused=True)
    schedule = th.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=n_steps)
    for rows in th.randint(len(frames), (n_steps, 16)):
        optimizer.zero_grad()
        F.mse_loss(network(frames[rows]), poses[rows]).backward()
        optimizer.step()
        schedule.step()
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500, help="of 16 frames each")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("probe.csv"))
    args = parser.parse_args()
    data, tests = collect("train", 40, 0), [collect(split, 15, 1000) for split in SPLITS]
    lines = [",".join(["method", "seed", *SPLITS])]
    for seed in args.seeds:
        for method in METHODS:
            network = train(method, *data, args.steps, seed)
            scores = [r2_score(poses, network(frames).detach()) for frames, poses in tests]
            lines.append(",".join([method, str(seed), *(f"{score:.3f}" for score in scores)]))
            print(lines[-1], flush=True)
    args.output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
