"""Copy a live policy, so that exporting cannot change it."""

from typing import Any

from torch import nn

from sb3_visgen.adapters.policies import uncompiled
from sb3_visgen.robust.copying import detached_copy


def policy_on_cpu(policy: nn.Module) -> Any:
    """A copy of which no part is compiled. Unlike a saved file, it has all that was changed after the policy was built."""
    twin = detached_copy(uncompiled(policy), "cpu")
    for module in list(twin.modules()):
        for name, child in list(module._modules.items()):
            if uncompiled(child) is not child:  # TorchScript lets no child be set.
                module._modules[name] = uncompiled(child)
    return twin.cpu()
