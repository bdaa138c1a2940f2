"""Overhear the scores by which a policy chooses a discrete action."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th

from sb3_visgen.adapters.policies import adapt
from sb3_visgen.patching import patch


@contextmanager
def recorded_scores(policy: Any) -> Iterator[list[th.Tensor]]:
    """A list that gets the logits or Q-values whenever the policy acts, so that the network need not run a second time."""
    scores: list[th.Tensor] = []
    source = adapt(policy).score_source
    if source is None:
        yield scores
        return
    method = getattr(source.owner, source.method)

    def record(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        scores.append(source.read(result))
        return result

    with patch(source.owner, source.method, record):
        yield scores
