"""Time a default robustify on frames of 224x224 before a ResNet-18, on one thread. The weights do not bear on the time."""

import argparse
import resource
import time

import gymnasium as gym
import numpy as np
import torch as th
from PIL import Image
from torchvision.models import resnet18

from sb3_visgen import robustify


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradient-steps", type=int)
    args = parser.parse_args()
    th.set_num_threads(1)
    env = gym.make("VisGen/Collect-v0")
    frames = np.stack([Image.fromarray(env.reset(seed=seed)[0]).resize((224, 224)) for seed in range(2000)])
    start = time.process_time()
    robustify(resnet18(num_classes=4), frames.transpose(0, 3, 1, 2), args.gradient_steps)
    print(f"{time.process_time() - start:.0f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    main()
