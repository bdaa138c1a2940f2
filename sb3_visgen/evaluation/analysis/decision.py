"""Look inside any SB3 policy while it decides."""

from typing import Any

from sb3_visgen.adapters.torch_weights import check_torch_weights
from sb3_visgen.observations.entries import map_entries


def as_batch(policy: Any, observations: Any) -> Any:
    """Observations as float tensors in their own units, to which gradients can flow."""
    check_torch_weights(policy, "An analysis")
    return map_entries(lambda value: value.float().requires_grad_(), policy.obs_to_tensor(observations)[0])
