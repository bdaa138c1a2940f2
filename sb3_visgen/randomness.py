"""
Random draws.

They come from private generators on the host, which leave torch's global stream to the policy's action sampling.
A compiled or captured pass would repeat such a draw forever, so there they come from torch, on the device.
"""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th

from sb3_visgen.devices import is_traced

# A stream's place in this list is part of its seed, so new ones go last.
_STREAMS = ["extractor", "kernels", "monte_carlo", "weak_view", "strong_view", "soda", "paired_loss", "episodes", "dropout"]
# The latest seeding of the global generators: its seed, its number, and how many streams of each name follow it.
_seeding: dict[str, Any] = {"seed": None, "number": 0, "followers": Counter()}


def default_rng(rng: np.random.Generator | None) -> np.random.Generator:
    """Return ``rng``, or a new generator seeded by one draw from torch's, as a weight initialiser would be."""
    return rng or np.random.default_rng(int(th.randint(2**62, (), device="cpu")))


def named_rng(name: str, *position: int) -> np.random.Generator:
    """Return a generator that depends on torch's seed, which SB3 sets from the model's, without drawing from torch."""
    return np.random.default_rng([th.initial_seed(), _STREAMS.index(name), *position])


class RandomStream:
    """A module's ``named_rng``. It differs from that of every other module, and restarts after ``set_random_seed``."""

    def __init__(self, name: str) -> None:
        self.name, self.rng, self._number = name, named_rng(name), -1
        if th.equal(th.get_rng_state(), th.Generator().manual_seed(th.initial_seed()).get_state()):
            _seeding["followers"] = Counter()  # Torch has just been seeded, so this module is the first.
        self.follow_seed()

    def follow_seed(self) -> None:
        """Call this before a pass that draws. SB3 tells modules nothing when it seeds."""
        seed = th.initial_seed()
        # It seeds Python's generator too, and never draws from it. One draw of ours shows when the same seed comes again.
        if seed != _seeding["seed"] or random.getstate() == random.Random(seed).getstate():
            random.random()
            _seeding.update(seed=seed, number=_seeding["number"] + 1, followers=Counter())
        if self._number != _seeding["number"]:
            self._number = _seeding["number"]
            self.rng.bit_generator.state = named_rng(self.name, _seeding["followers"][self.name]).bit_generator.state
            _seeding["followers"][self.name] += 1


def seed_globally(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    th.default_generator.manual_seed(seed)
    if th.cuda.is_initialized():
        th.cuda.manual_seed_all(seed)


@contextmanager
def fork_global_rngs(seed: int) -> Iterator[None]:
    """Seed the generators of Python, NumPy and torch for this block only."""
    python, numpy, seeding = random.getstate(), np.random.get_state(), dict(_seeding)
    with th.random.fork_rng(range(th.cuda.device_count()) if th.cuda.is_initialized() else []):
        try:
            seed_globally(seed)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            _seeding.update(seeding)


def uniform(rng: np.random.Generator, shape: tuple[int, ...], device: th.device) -> th.Tensor:
    """U(0, 1) numbers for a pass on ``device``. They are on the CPU unless it is traced."""
    return th.rand(shape, device=device) if is_traced(device) else th.from_numpy(rng.random(shape, dtype=np.float32))


def normal(rng: np.random.Generator, shape: tuple[int, ...], device: th.device) -> th.Tensor:
    """The same for N(0, 1)."""
    return th.randn(shape, device=device) if is_traced(device) else th.from_numpy(rng.standard_normal(shape))


def to_normal(draws: th.Tensor) -> th.Tensor:
    """Turn U(0, 1) numbers into N(0, 1) ones. Apple's MPS has ``erfinv``, but no ``ndtri``."""
    return (2**0.5 * (2 * draws.float() - 1).clamp(2e-7 - 1, 1 - 2e-7).erfinv()).to(draws.dtype)
