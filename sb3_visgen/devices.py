"""What a device can do and hold, and what a pass on it may do."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import psutil
import torch as th

# A larger copy from ordinary memory would make the host wait for the GPU.
_MAX_UNPINNED_BYTES = 1 << 16
_rehearsing = ContextVar("rehearsing", default=False)

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the file of the limit, that of the use, and the lines of `memory.stat` that count cached files
_CGROUP_V2 = "memory.max", "memory.current", ("active_file", "inactive_file")
_CGROUP_V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")


def free_memory() -> int:
    """The bytes that this process can still take. A container or a Slurm job may allow far less than the machine has."""
    return min([psutil.virtual_memory().available, *_room_in_cgroups()])


def _room_in_cgroups() -> Iterator[int]:
    try:
        memberships = _OWN_CGROUPS.read_text().splitlines()
    except OSError:  # Only Linux has them.
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if not controllers:
            root, names = _CGROUP_ROOT, _CGROUP_V2
        elif "memory" in controllers.split(","):
            root, names = _CGROUP_ROOT / controllers, _CGROUP_V1
        else:
            continue
        # Slurm limits a job, and runs it in groups below that. A container may see only its own group, as the root.
        path = Path(group.lstrip("/"))
        for level in (path, *path.parents):
            if (room := _room_in_cgroup(root / level, *names)) is not None:
                yield room


def _room_in_cgroup(folder: Path, limit_file: str, use_file: str, cache_lines: tuple[str, ...]) -> int | None:
    """None if it has no limit. Cached files count as room, as the kernel drops them before it kills a process."""
    try:
        limit = int((folder / limit_file).read_text())
        used = int((folder / use_file).read_text())
    except (OSError, ValueError):  # No limit is written as "max".
        return None
    with suppress(OSError, ValueError):
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        used -= sum(int(statistics.get(name, 0)) for name in cache_lines)
    return max(limit - used, 0)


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
