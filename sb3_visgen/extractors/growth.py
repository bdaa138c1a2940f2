"""How far an extractor's methods have grown from harmless into the published ones. The counts are saved with its weights."""

import torch as th
from torch import nn

from sb3_visgen.layers.random import RandomConv, RandomLayer

# Env steps after which the random layer is the published one. That is a tenth of the paper's run on CoinRun.
_RANDOMIZATION_STEPS = 10_000_000


class CNSNGrowth(nn.Module):
    """
    The strength of CNSN: from 0, where its layers change nothing, to 1, where they are the published ones.

    It is a tensor that changes in place, and that no pass reads in Python. So a pass can be compiled or captured.

    :param warmup: The training passes over which it rises
    """

    # SB3 and our own algorithms copy a buffer to a target network if its name has "running_".
    running_strength: th.Tensor

    def __init__(self, warmup: int) -> None:
        super().__init__()
        self.warmup = warmup
        self.register_buffer("running_strength", th.zeros(()))

    def count_pass(self) -> None:
        self.running_strength.add_(1 / self.warmup).clamp_(max=1.0)


class RandomizationGrowth(nn.Module):
    """
    The env steps for which ``NetworkRandomizationCallback`` has trained an extractor, and the strength that it last chose.

    :param fades: Whether the image that a residual layer adds to its convolution fades as the steps pass
    """

    steps: th.Tensor
    strength: th.Tensor

    def __init__(self, fades: bool) -> None:
        super().__init__()
        self.fades = fades
        self.register_buffer("steps", th.tensor(0))
        self.register_buffer("strength", th.ones(()))

    def is_fixed(self) -> bool:
        """Whether it keeps its strength and never fades, which a negative number of steps says."""
        return bool(self.steps < 0)

    def share(self) -> float:
        """From 0 at the first step to 1, where the method is the published one."""
        return min(max(int(self.steps), 0) / _RANDOMIZATION_STEPS, 1.0)

    def grown(self, kernels: th.Tensor, layer: RandomLayer) -> th.Tensor:
        """What a result of the layer's ``sample`` is at this stage."""
        identity = layer.identity(kernels.device)
        kernels = identity.lerp(kernels, float(self.strength))
        if self.fades and isinstance(layer, RandomConv):
            kernels[:, : layer.channels] -= self.share() * identity[:, : layer.channels]
        return kernels
