"""Overhear the scores by which a policy chooses a discrete action."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from gymnasium import spaces

from sb3_visgen.patching import patch


def _logits(result: Any) -> th.Tensor:
    distribution = result[0] if isinstance(result, tuple) else result  # A recurrent policy returns its state too.
    parts = getattr(distribution, "distributions", None) or distribution.distribution
    return th.cat([part.logits for part in parts], dim=1) if isinstance(parts, list) else parts.logits


@contextmanager
def recorded_scores(policy: Any) -> Iterator[list[th.Tensor]]:
    """A list that gets the logits or Q-values whenever the policy acts, so that the network need not run a second time."""
    scores: list[th.Tensor] = []
    if hasattr(policy, "quantile_net"):
        owner, name, read = policy.quantile_net, "forward", lambda quantiles: quantiles.mean(1)
    elif hasattr(policy, "q_net"):
        owner, name, read = policy.q_net, "forward", lambda values: values
    elif hasattr(policy, "get_distribution") and not isinstance(policy.action_space, spaces.Box):
        owner, name, read = policy, "get_distribution", _logits
    else:
        yield scores
        return
    method = getattr(owner, name)

    def record(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        scores.append(read(result))
        return result

    with patch(owner, name, record):
        yield scores
