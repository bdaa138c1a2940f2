"""Time forward plus backward of the drqv2 backbone with CNSN against a bare PyTorch encoder, interleaved."""

import argparse
import statistics
import time

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_visgen import CNSNExtractor


def bare_encoder() -> nn.Module:
    layers: list[nn.Module] = []
    for channels, stride in [(9, 2), (32, 1), (32, 1), (32, 1)]:
        layers += [nn.Conv2d(channels, 32, 3, stride), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def cnsn_encoder(batch_norm: bool) -> nn.Module:
    """The same four convolutions, each followed by an active CrossNorm and a SelfNorm."""
    space = spaces.Box(0, 255, (9, 84, 84), np.uint8)
    extractor = CNSNExtractor(space, backbone="drqv2", cnsn={"p": 1.0, "batch_norm": batch_norm})
    return nn.Sequential(*extractor.encoders[0].stages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    th.manual_seed(0)
    images = th.rand(128, 9, 84, 84)
    encoders = {"bare": bare_encoder(), "CNSN, published gate": cnsn_encoder(True), "CNSN, plain gate": cnsn_encoder(False)}
    seconds: dict[str, list[float]] = {name: [] for name in encoders}
    for _ in range(rounds):
        for name, encoder in encoders.items():
            start = time.perf_counter()
            encoder(images).sum().backward()
            seconds[name].append(time.perf_counter() - start)
    print(f"Median of {rounds} rounds, {th.get_num_threads()} threads, torch {th.__version__}")
    for name, times in seconds.items():
        median = statistics.median(times)
        print(f"{name:22} {1000 * median:6.0f} ms  {median / statistics.median(seconds['bare']):.2f}x")


if __name__ == "__main__":
    main()
