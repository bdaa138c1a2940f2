"""What the processor can do."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th


def has_fast_bfloat16(device: th.device) -> bool:
    """Whether the device has instructions for it. Where it is emulated, a convolution can take ten times as long."""
    if device.type == "cuda":
        return th.version.hip is not None or th.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and (th.cpu._is_avx512_bf16_supported() or th.cpu._is_amx_tile_supported())


@contextmanager
def without_cudnn() -> Iterator[None]:
    """Unlike ``cudnn.flags``, this leaves the other settings alone, and works once ``fp32_precision`` has been set."""
    was_enabled, th.backends.cudnn.enabled = th.backends.cudnn.enabled, False
    try:
        yield
    finally:
        th.backends.cudnn.enabled = was_enabled
