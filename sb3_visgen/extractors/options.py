"""The options of each method, as ``VisGenExtractor`` takes them."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sb3_visgen.checks import as_count, check_choice

Options = TypeVar("Options")


@dataclass(frozen=True)
class CNSNOptions:
    cross_norm: bool = True
    self_norm: bool = True
    crop: bool = True
    p: float | None = None
    n_active: int | None = None
    n_gates: int = 1
    batch_norm: bool = True
    placement: str = "after"
    warmup: int = 50_000

    def __post_init__(self) -> None:
        as_count("warmup", self.warmup, minimum=0)
        check_choice("CNSN placement", self.placement, ("after", "before"))
        if self.p is not None and self.n_active is not None:
            raise ValueError("Set either `p` or `n_active` in `cnsn`, not both.")


@dataclass(frozen=True)
class RandomizationOptions:
    kernel_size: int = 3
    mask: Sequence[int] | None = None
    position: int = 0
    residual: bool | None = None  # None starts as True, and grows into False.
    kernel_fans: bool = True
    gain: float = 1.0
    low: float = 0.8
    high: float = 1.2


# The defaults that `published=True` changes
PUBLISHED_CNSN = {"warmup": 0}
PUBLISHED_RANDOMIZATION = {"residual": False}


@dataclass(frozen=True)
class EncoderOptions:
    backbone: Any
    backbone_kwargs: Mapping[str, Any]
    features_dim: int | None
    project: bool
    cnsn: CNSNOptions | None
    randomization: RandomizationOptions | None
    dropout: float
    batch_norm: bool
    spectral_norm: bool
    pretrained: bool | str | os.PathLike


def parse_options(
    name: str, value: bool | Mapping[str, Any] | None, options_class: type[Options], **defaults: Any
) -> Options | None:
    """Read a method's argument: False or None turns it off, True takes the defaults, and a dict overrides some."""
    if isinstance(value, Mapping):
        for key in value:
            check_choice(f"`{name}` option", key, inspect.signature(options_class).parameters)
        return options_class(**{**defaults, **value})
    if value is None or isinstance(value, bool):
        return options_class(**defaults) if value else None
    raise ValueError(f"`{name}` must be True, False or a dict of options, got {value!r}.")
