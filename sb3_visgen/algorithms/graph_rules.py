"""What a CUDA graph would get wrong. It repeats the kernels of one update, and none of the Python that chose them."""

from collections.abc import Iterable
from typing import Any

import torch as th
from torch import nn

from sb3_visgen.augmentations import Transform
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import parts_of
from sb3_visgen.layers.random import RandomLayer
from sb3_visgen.optimizers import SoapAdam


def modules_of(*networks: nn.Module) -> list[nn.Module]:
    """With their augmentations, which are no submodules."""
    modules = [module for network in networks for module in network.modules()]
    steps = [step for module in modules if isinstance(module, ObservationAugmenter) for step in module.augmentations]
    return modules + parts_of(steps)


def find_obstacle(modules: list[nn.Module], optimizers: list[th.optim.Optimizer]) -> str | None:
    """Why this update cannot be recorded, if that is certain."""
    if any(isinstance(module, RandomLayer) for module in modules):
        return "it would keep one kernel of Network Randomization forever"
    if any(isinstance(module, Transform) for module in modules):
        return "it cannot record an augmentation that is a function, as that is seeded anew for each batch"
    if any(isinstance(optimizer, SoapAdam) for optimizer in optimizers):
        return "it cannot record `SoapAdam`, whose steps are not all alike"
    if not all(group.get("fused") and "capturable" in group for optimizer in optimizers for group in optimizer.param_groups):
        return "it needs Adam or AdamW with `fused=True`, and `policy_kwargs` has another optimizer"
    return None


def runs_unknown_code(model: object, modules: list[nn.Module]) -> bool:
    """Whether a class, a hook or a function from elsewhere takes part, which may do something new in each update."""
    if not all(type(part).__module__.startswith(("sb3_visgen.", "torch.nn.")) for part in (model, *modules)):
        return True
    if any(_n_hooks(module) for module in modules):
        return True
    values = [value for module in modules for name, value in _public(module) if name != "encode"]  # AccelerationCallback's
    return any(callable(value) and not isinstance(value, type) for value in values)


def read_constants(model: object, modules: list[nn.Module], optimizers: list[th.optim.Optimizer]) -> list[Any]:
    """All that a recording takes for granted and a callback may change. The learning rate is free to change."""
    constants: list[Any] = [value for _, value in _public(model) if isinstance(value, float | bool)]
    for module in modules:
        constants += [id(module), _n_hooks(module), *(_describe(value) for _, value in _public(module))]
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        constants += [value for name, value in group.items() if name not in ("lr", "params")]
        constants += [(weight.data_ptr(), weight.requires_grad) for weight in group["params"]]
    return constants


def _public(owner: object) -> Iterable[tuple[str, Any]]:
    return [(name, value) for name, value in vars(owner).items() if name[0] != "_"]


def _describe(value: Any) -> Any:
    if isinstance(value, th.Tensor):  # A graph reads a tensor on the GPU anew each time, but one on the host only once.
        return value.tolist() if value.is_cpu else value.data_ptr()
    return value if isinstance(value, int | float | str) else type(value)


def _n_hooks(module: nn.Module) -> int:
    hooks = [module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks]
    hooks += [weight._backward_hooks or {} for weight in module._parameters.values() if weight is not None]
    return sum(map(len, hooks))
