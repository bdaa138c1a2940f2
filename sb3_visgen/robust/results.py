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


def _inner(leaf: Any) -> Any:
    return _inner(leaf.base_dist) if isinstance(leaf, Independent) else leaf


def as_tensor(leaf: Any) -> th.Tensor:
    """A distribution gives its log-probabilities if it is categorical, and else its deterministic action."""
    leaf = _inner(leaf)
    if isinstance(leaf, np.ndarray):
        return th.tensor(leaf)
    if isinstance(leaf, Categorical):
        return leaf.logits
    if not isinstance(leaf, TransformedDistribution):
        return leaf.mean if isinstance(leaf, Distribution) else leaf
    action = as_tensor(leaf.base_dist)  # A squashed Gaussian has no mean that torch knows.
    for transform in leaf.transforms:
        action = transform(action)
    return action


def read_result(result: Any, n_rows: int, device: th.device) -> Outputs:
    """The first of its :func:`leaves` is the action, or the scores of the discrete actions."""
    first = next(leaves(result), None)
    if first is None:
        raise ValueError(f"it must return a tensor, an array or a distribution, but gave a {type(result).__name__}")
    rows = _as_rows(as_tensor(first.astype(np.float32) if isinstance(first, np.ndarray) else first), n_rows).to(device)
    return Outputs(log_probs=rows) if isinstance(_inner(first), Categorical) else Outputs(action=rows)


def _as_rows(values: th.Tensor, n_rows: int) -> th.Tensor:
    if n_rows > 1 and values.shape[:1] != (n_rows,):  # A batch of one may have been squeezed away.
        raise ValueError(f"its first output must have a row for each of {n_rows} observations, but is {tuple(values.shape)}")
    return values.float().reshape(n_rows, -1)
