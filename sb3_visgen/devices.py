"""What a device can do, and what a pass on it may do."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch as th

# A larger copy from ordinary memory would make the host wait for the GPU.
_MAX_UNPINNED_BYTES = 1 << 16
_rehearsing = ContextVar("rehearsing", default=False)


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


@contextmanager
def rehearsing_capture() -> Iterator[None]:
    """Passes in this block take the paths of a captured one, and so set up what a capture could not."""
    token = _rehearsing.set(True)
    try:
        yield
    finally:
        _rehearsing.reset(token)


def _is_capturing(device: th.device) -> bool:
    return _rehearsing.get() or (device.type == "cuda" and th.cuda.is_current_stream_capturing())


def is_traced(device: th.device) -> bool:
    """Whether this pass is being compiled or captured in a CUDA graph, so that Python must not depend on a draw."""
    return th.compiler.is_compiling() or _is_capturing(device)


def is_exported() -> bool:
    """Whether this pass is being written to a file, which can hold no Python and should hold only plain operations."""
    return th.jit.is_tracing() or th.compiler.is_exporting()


def to_device(tensor: th.Tensor, device: th.device) -> th.Tensor:
    """Copy without waiting where that is safe. Only CUDA reads the source before the call returns and it is freed."""
    is_cuda = device.type == "cuda"
    if is_cuda and not th.compiler.is_compiling() and tensor.is_cpu and tensor.nbytes > _MAX_UNPINNED_BYTES:
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=is_cuda)
