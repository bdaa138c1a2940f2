"""Read what a module or a function returns, whose form is the user's own."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch as th
from torch.distributions import Categorical, Distribution, Independent, TransformedDistribution

from sb3_visgen.robust.outputs import Outputs


def leaves(result: Any) -> Iterator[Any]:
    """The tensors, arrays and distributions in a result, in order. A list of numbers is one array."""
    if isinstance(result, th.Tensor | np.ndarray | Distribution):
        yield result
    elif isinstance(result, list) and result and np.isscalar(result[0]):
        yield np.array(result)
    elif isinstance(result, Mapping | tuple | list):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from leaves(part)
    elif hasattr(result, "__array__"):  # That of JAX or TensorFlow
        yield np.asarray(result)


def _center(distribution: Distribution) -> th.Tensor:
    """The deterministic action. A squashed Gaussian has no mean that torch knows."""
    if isinstance(distribution, Independent):
        return _center(distribution.base_dist)
    if not isinstance(distribution, TransformedDistribution):
        return distribution.mean
    action = _center(distribution.base_dist)
    for transform in distribution.transforms:
        action = transform(action)
    return action


def read_result(result: Any, n_rows: int, device: th.device) -> Outputs:
    """The first of its :func:`leaves` is the action, or the scores of the discrete actions."""
    first = next(leaves(result), None)
    if first is None:
        raise ValueError(f"it must return a tensor, an array or a distribution, but gave a {type(result).__name__}")
    while isinstance(first, Independent):
        first = first.base_dist
    if isinstance(first, Categorical):
        return Outputs(log_probs=_as_rows(first.logits, n_rows))
    if isinstance(first, np.ndarray):
        first = th.from_numpy(first.astype(np.float32))
    action = _center(first) if isinstance(first, Distribution) else first
    return Outputs(action=_as_rows(action, n_rows).to(device))


def _as_rows(values: th.Tensor, n_rows: int) -> th.Tensor:
    if n_rows > 1 and values.shape[:1] != (n_rows,):  # A batch of one may have been squeezed away.
        raise ValueError(f"its first output must have a row for each of {n_rows} observations, but is {tuple(values.shape)}")
    return values.float().reshape(n_rows, -1)
