"""How a sweep shares out the cores and GPUs of this machine."""

import argparse
import os
import sys
from collections.abc import Sequence

import psutil
import torch as th

# What a run at the papers' settings needs on a GPU, with room for some of its replay
_GPU_BYTES_PER_RUN = 6e9


def named_devices(*commands: Sequence[str]) -> set[str]:
    """What the arguments of these commands give as ``--device``."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--device", default="auto")
    return {parser.parse_known_args(arguments)[0].device for arguments in commands}


def shared_gpus(devices: set[str]) -> list[str]:
    """The GPUs over which runs are spread, as ``CUDA_VISIBLE_DEVICES`` names them. None if the user has chosen a device."""
    if not devices <= {"auto", "cuda"}:
        return []
    n_gpus, visible = th.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return [str(index) for index in range(n_gpus)] if visible is None else visible.split(",")[:n_gpus]


def default_n_jobs(threads: int, devices: set[str]) -> int:
    """As many as the cores allow, and the memory of the GPUs that the runs use."""
    cores = len(psutil.Process().cpu_affinity()) if sys.platform != "darwin" else os.cpu_count() or 1
    n_jobs = max(cores // threads, 1)
    chosen = {int(device.removeprefix("cuda:")) for device in devices if device.startswith("cuda:")}
    indices = chosen or range(len(shared_gpus(devices)))
    if not indices:
        return n_jobs
    memory = min(th.cuda.get_device_properties(index).total_memory for index in indices)
    return min(n_jobs, len(indices) * max(int(memory / _GPU_BYTES_PER_RUN), 1))
