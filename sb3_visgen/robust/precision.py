"""Let the costly parts of an agent compute in bfloat16."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch as th
from torch import nn

from sb3_visgen.patching import patch


@contextmanager
def computing_in(dtype: th.dtype, modules: Iterable[nn.Module], device: th.device) -> Iterator[None]:
    """In this block, those modules compute in that precision, and still return float32."""

    def run(forward: Callable[..., th.Tensor], *args: Any, **kwargs: Any) -> th.Tensor:
        with th.autocast(device.type, th.bfloat16):
            return forward(*args, **kwargs).float()

    with ExitStack() as stack:
        for module in modules if dtype == th.bfloat16 else ():
            stack.enter_context(patch(module, "forward", partial(run, module.forward)))
        yield
