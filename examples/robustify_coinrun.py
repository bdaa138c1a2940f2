"""
Make a robust copy of a CoinRun agent, and film both agents on new backgrounds. The README's animation comes from here.

It needs the procgen extra, and a trained agent:

    sb3-visgen sweep --methods reduced/ppo_baseline --envs VisGen/CoinRun-Small-v0 --seeds 0 -f runs/coinrun
    python examples/robustify_coinrun.py runs/coinrun/ppo_baseline/*/seed0/ppo/*_1/*-v0.zip
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from PIL import Image, ImageSequence
from stable_baselines3 import PPO

from sb3_visgen import compare, robustify

FPS = 8
make_env = partial(gym.make, "VisGen/CoinRun-Small-v0", level=202, actions=[4, 7, 8], action_repeat=4)


class Column(gym.Wrapper):
    """One column of the film. An episode's seed picks its background, so each column adds its own offset."""

    def __init__(self, split: str, offset: int = 0) -> None:
        super().__init__(make_env(split=split))
        self.metadata = self.env.metadata | {"render_fps": FPS}
        self.offset = offset

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=None if seed is None else seed + self.offset, options=options)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model", type=Path, help="the agent's file")
parser.add_argument("--gradient-steps", type=int, default=6000)
args = parser.parse_args()

model, copy = PPO.load(args.model), Path("coinrun_robust.zip")
if not copy.exists():
    changes = ["color", "lighting", "background"]
    robustify(model, make_env, args.gradient_steps, against=changes, front_end=False, n_envs=10, save_path=copy)
agents = {"before": model, "after robustify": PPO.load(copy)}

# Five episodes in each of three columns cover all 15 new backgrounds.
columns = {"training background": partial(Column, "train")}
columns |= {f"new backgrounds {index + 1}": partial(Column, "test", 5 * index) for index in range(3)}
comparison = compare(agents, columns, n_eval_episodes=5, deterministic=False, video_length=100)
print(comparison)
comparison.save("before_after.gif")

# As WebP with fewer colours, the film takes a fifth of the room. Its last frame, which has the final score, stays for longer.
gif = ImageSequence.Iterator(Image.open("before_after.gif"))
first, *rest = [frame.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE) for frame in gif]
durations = [1000 // FPS] * len(rest) + [2500]
first.save("before_after.webp", save_all=True, append_images=rest, duration=durations, lossless=True, method=4)
