"""SOAP for convolutions and Adam for all else, as one optimizer."""

from collections.abc import Callable
from typing import Any

import torch as th

from sb3_visgen.optimizers.soap import Soap


class SoapAdam(th.optim.Adam):
    """
    Adam, except that the weights of convolutions are trained with SOAP (Vyas et al. 2024).

    The arguments are Adam's, and of them only the learning rate applies to those weights. SOAP's statistics are not saved,
    and take about a hundred updates to build up again.

    Paper: https://arxiv.org/abs/2409.11321
    """

    @th.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with th.enable_grad():
            loss = None if closure is None else closure()
        soaps = vars(self).setdefault("_soaps", [])  # A copy of an optimizer has only torch's own attributes.
        soaps += [Soap(group["params"]) for group in self.param_groups[len(soaps) :]]
        for soap, group in zip(soaps, self.param_groups, strict=True):
            soap.step(group["lr"])
        super().step()
        return loss
