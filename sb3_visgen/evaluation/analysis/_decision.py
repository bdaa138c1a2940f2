"""Look inside any SB3 policy while it decides."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_visgen._modes import eval_mode
from sb3_visgen._observations import count_rows, map_entries
from sb3_visgen._sb3 import is_recurrent, q_values, torch_distributions


def as_batch(policy: Any, observations: Any) -> Any:
    """Observations as float tensors in their own units, to which gradients can flow."""
    return map_entries(lambda value: value.float().requires_grad_(), policy.obs_to_tensor(observations)[0])


def decision_score(policy: Any, batch: Any, state: Any = None, episode_start: np.ndarray | None = None) -> th.Tensor:
    """
    How firmly the policy takes the action that it prefers, per row: its log-probability.

    Q-values count as logits. A continuous action's log-probability is flat at the mean, so it scores half its squared
    length instead, whose gradient moves the action along itself.
    """
    if (values := q_values(policy, batch)) is not None:
        return values.log_softmax(1).amax(1)
    if not hasattr(policy, "get_distribution"):
        return 0.5 * policy._predict(batch, deterministic=True).flatten(1).square().sum(1)
    if is_recurrent(policy):
        n_rows = count_rows(batch)
        n_layers, _, size = policy.lstm_hidden_state_shape
        state = (np.zeros((n_layers, n_rows, size)),) * 2 if state is None else state
        parts = (*state, np.zeros(n_rows) if episode_start is None else episode_start)
        hidden, cell, starts = (th.tensor(part, dtype=th.float32, device=policy.device) for part in parts)
        with th.backends.cudnn.flags(enabled=False):  # cuDNN has no backward pass for an LSTM in eval mode.
            distribution = policy.get_distribution(batch, (hidden, cell), starts)[0]
    else:
        distribution = policy.get_distribution(batch)
    if isinstance(policy.action_space, spaces.Box):
        return 0.5 * distribution.mode().square().sum(1)
    log_probs = (part.log_prob(part.mode) for part in torch_distributions(distribution))
    return th.stack([log_prob.reshape(len(log_prob), -1).sum(1) for log_prob in log_probs]).sum(0)


@contextmanager
def watching(policy: nn.Module, hook: Callable[[nn.Module, Any, Any], None]) -> Iterator[None]:
    """Call ``hook`` after each module of the policy, which is in eval mode meanwhile."""
    with ExitStack() as stack, eval_mode(policy):
        for module in policy.modules():
            stack.callback(module.register_forward_hook(hook).remove)
        yield
