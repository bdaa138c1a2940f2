"""
Random draws.

They come from private generators on the host, which leave torch's global stream to the policy's action sampling.
A compiled or captured pass would repeat such a draw forever, so there they come from torch, on the device.
"""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch as th

from sb3_visgen.devices import is_traced

# A stream's place in this list is part of its seed, so new ones go last.
_STREAMS = ["extractor", "kernels", "monte_carlo", "weak_view", "strong_view", "soda", "paired_loss", "episodes", "dropout"]


def default_rng(rng: np.random.Generator | None) -> np.random.Generator:
    """Return ``rng``, or a new generator seeded by one draw from torch's, as a weight initialiser would be."""
    return rng or np.random.default_rng(int(th.randint(2**62, (), device="cpu")))


def named_rng(name: str, *position: int) -> np.random.Generator:
    """Return a generator that depends on torch's seed, which SB3 sets from the model's, without drawing from torch."""
    return np.random.default_rng([th.initial_seed(), _STREAMS.index(name), *position])


@dataclass(frozen=True)
class _Seeding:
    """
    The latest seeding of the global generators, as far as it has been noticed.

    :param seed: Torch's seed
    :param unused: Whether torch's and NumPy's generators had given nothing yet, when they were last looked at
    :param n_streams: How many streams of each name have started from it. Each seeding has one such object.
    """

    seed: int | None = None
    unused: tuple[bool, bool] = (False, False)
    n_streams: Counter[str] = field(default_factory=Counter)


_seeding = _Seeding()


@lru_cache(maxsize=8)
def _states_after_seeding(seed: int) -> tuple[th.Tensor, bytes]:
    return th.Generator().manual_seed(seed).get_state(), _numpy_state(np.random.RandomState(seed % 2**32))


def _numpy_state(generator: Any) -> bytes:
    """Its first draw replaces the whole key. A user's other bit generator has none, and so never seems to be unused."""
    return np.asarray(generator.get_state(legacy=False)["state"].get("key", ())).tobytes()


def notice_seeding() -> None:
    """
    Look whether the global generators have been seeded, without drawing from them. SB3 tells modules nothing of that.

    Another seed shows by itself. The same seed shows in a generator that had been used, and is now at its start again.
    """
    global _seeding
    seed = th.initial_seed()
    torch_start, numpy_start = _states_after_seeding(seed)
    unused = th.equal(th.get_rng_state(), torch_start), _numpy_state(np.random) == numpy_start
    has_gone_back = any(now and not before for now, before in zip(unused, _seeding.unused, strict=True))
    if seed != _seeding.seed or has_gone_back:
        _seeding = _Seeding(seed, unused)
    elif unused != _seeding.unused:
        _seeding = replace(_seeding, unused=unused)


class RandomStream:
    """A module's ``named_rng``. It differs from that of every other module, and restarts after ``set_random_seed``."""

    # The `n_streams` of the seeding from which it has started
    _started_from: Counter[str] | None = None

    def __init__(self, name: str) -> None:
        global _seeding
        self.name = name
        self.rng = named_rng(name)
        self.follow_seed()
        # Its module is about to draw its weights, so a model that is built next shows as a new seeding, even by this seed.
        _seeding = replace(_seeding, unused=(False, False))

    def follow_seed(self) -> None:
        """Call this before a pass that draws."""
        notice_seeding()
        n_streams = _seeding.n_streams
        if self._started_from is not n_streams:
            self._started_from = n_streams
            self.rng.bit_generator.state = named_rng(self.name, n_streams[self.name]).bit_generator.state
            n_streams[self.name] += 1


def seed_globally(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    th.default_generator.manual_seed(seed)
    if th.cuda.is_initialized():
        th.cuda.manual_seed_all(seed)


@contextmanager
def fork_global_rngs(seed: int) -> Iterator[None]:
    """Seed the generators of Python, NumPy and torch for this block only."""
    global _seeding
    python, numpy, seeding = random.getstate(), np.random.get_state(), _seeding
    with th.random.fork_rng(range(th.cuda.device_count()) if th.cuda.is_initialized() else []):
        try:
            seed_globally(seed)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            _seeding = seeding


def uniform(rng: np.random.Generator, shape: tuple[int, ...], device: th.device) -> th.Tensor:
    """U(0, 1) numbers for a pass on ``device``. They are on the CPU unless it is traced."""
    return th.rand(shape, device=device) if is_traced(device) else th.from_numpy(rng.random(shape, dtype=np.float32))


def normal(rng: np.random.Generator, shape: tuple[int, ...], device: th.device) -> th.Tensor:
    """The same for N(0, 1)."""
    return th.randn(shape, device=device) if is_traced(device) else th.from_numpy(rng.standard_normal(shape))


def to_normal(draws: th.Tensor) -> th.Tensor:
    """Turn U(0, 1) numbers into N(0, 1) ones. Apple's MPS has ``erfinv``, but no ``ndtri``."""
    return (2**0.5 * (2 * draws.float() - 1).clamp(2e-7 - 1, 1 - 2e-7).erfinv()).to(draws.dtype)
