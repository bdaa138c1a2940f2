"""Private random generators, which leave torch's global stream to the policy's action sampling."""

import numpy as np
import torch as th


def default_rng(rng: np.random.Generator | None) -> np.random.Generator:
    """Return ``rng``, or a new generator seeded by one draw from torch's, as a weight initialiser would be."""
    return rng or np.random.default_rng(int(th.randint(2**62, (), device="cpu")))


def seeded_rng(*stream: int) -> np.random.Generator:
    """Return a generator that depends on torch's seed, which SB3 sets from the model's, without drawing from torch."""
    return np.random.default_rng([th.initial_seed(), *stream])
