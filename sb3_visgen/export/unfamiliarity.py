"""Add the score of unfamiliarity to an agent's outputs, by overhearing its front end."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch as th
from torch import nn

from sb3_visgen.patching import patch
from sb3_visgen.robust.repair import FrameRepair
from sb3_visgen.robust.unfamiliarity import highest, measure, score

UNFAMILIARITY = "unfamiliarity"


def repairs_in(agent: nn.Module) -> list[FrameRepair]:
    return [module for module in agent.modules() if isinstance(module, FrameRepair)]


def act_and_score(agent: nn.Module, act: Callable[..., dict[str, Any]], *inputs: Any) -> dict[str, Any]:
    """The outputs of ``act``, which runs the agent, and then the score as a tensor. No frame is repaired a second time."""
    scores: list[th.Tensor] = []

    def record(repair: FrameRepair, colors: th.Tensor, repaired: th.Tensor) -> None:
        scores.append(score(repair, measure(colors, repaired)))

    with ExitStack() as stack:
        for repair in repairs_in(agent):
            stack.enter_context(patch(repair, "on_repair", partial(record, repair)))
        outputs = act(*inputs)
    if UNFAMILIARITY in outputs:
        raise ValueError(f"it has an output named `{UNFAMILIARITY}` already")
    return outputs | {UNFAMILIARITY: highest(scores)}
