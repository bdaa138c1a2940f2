"""
Random draws.

They come from private generators on the host, which leave torch's global stream to the policy's action sampling.
A compiled or captured pass would repeat such a draw forever, so there they come from torch, on the device.
"""

import numpy as np
import torch as th


def default_rng(rng: np.random.Generator | None) -> np.random.Generator:
    """Return ``rng``, or a new generator seeded by one draw from torch's, as a weight initialiser would be."""
    return rng or np.random.default_rng(int(th.randint(2**62, (), device="cpu")))


def seeded_rng(*stream: int) -> np.random.Generator:
    """Return a generator that depends on torch's seed, which SB3 sets from the model's, without drawing from torch."""
    return np.random.default_rng([th.initial_seed(), *stream])


def _is_capturing(device: th.device) -> bool:
    return device.type == "cuda" and th.cuda.is_current_stream_capturing()


def is_traced(device: th.device) -> bool:
    """Whether this pass is being compiled or captured in a CUDA graph, so that Python must not depend on a draw."""
    return th.compiler.is_compiling() or _is_capturing(device)


def uniform(rng: np.random.Generator, shape: tuple[int, ...], device: th.device) -> th.Tensor:
    """U(0, 1) numbers for a pass on ``device``. They are on the CPU unless it is traced."""
    return th.rand(shape, device=device) if is_traced(device) else th.from_numpy(rng.random(shape, dtype=np.float32))


def normal(rng: np.random.Generator, shape: tuple[int, ...], device: th.device) -> th.Tensor:
    """The same for N(0, 1)."""
    return th.randn(shape, device=device) if is_traced(device) else th.from_numpy(rng.standard_normal(shape))
