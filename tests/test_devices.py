from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_visgen import FrameStackReplayBuffer, devices
from sb3_visgen.devices import free_memory, to_device

MACHINE = 10**12


@pytest.mark.parametrize("device", ["cpu", "mps", "cuda"])
def test_only_copies_to_cuda_do_not_wait(device):
    to_device(tensor := Mock(nbytes=8), th.device(device))
    tensor.to.assert_called_once_with(th.device(device), non_blocking=device == "cuda")


def test_a_large_copy_to_cuda_goes_through_pinned_memory():
    to_device(tensor := Mock(nbytes=10**6), th.device("cuda"))
    tensor.contiguous().pin_memory().to.assert_called_once_with(th.device("cuda"), non_blocking=True)


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A function that puts this process in some cgroups, on a large machine."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=MACHINE))
    monkeypatch.setattr(devices, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(devices, "_CGROUP_ROOT", tmp_path)

    def join(memberships, files):
        for name, content in {"own": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return join


def v2(folder, limit, used, stat="anon 1"):
    return {f"{folder}/memory.max": limit, f"{folder}/memory.current": used, f"{folder}/memory.stat": stat}


def v1(folder, limit, used, stat="rss 1"):
    return {f"{folder}/memory.limit_in_bytes": limit, f"{folder}/memory.usage_in_bytes": used, f"{folder}/memory.stat": stat}


@pytest.mark.parametrize(
    ("memberships", "files", "free"),
    [
        pytest.param("0::/", v2(".", 900, 200), 700, id="container"),
        pytest.param("0::/", v2(".", "max", 200), MACHINE, id="no limit"),
        pytest.param("0::/job/step", v2("job", 900, 400) | v2("job/step", "max", 100), 500, id="slurm"),
        pytest.param("0::/job/step", v2("job", 900, 400) | v2("job/step", 300, 100), 200, id="tighter below"),
        pytest.param("0::/", v2(".", 900, 800, "anon 200\nactive_file 100\ninactive_file 500"), 700, id="cached files"),
        pytest.param("0::/", v2(".", 900, 950), 0, id="over the limit"),
        pytest.param("4:memory:/job\n1:cpu:/other\n0::/", v1("memory/job", 900, 500, "total_inactive_file 300"), 700, id="v1"),
        pytest.param("4:memory:/docker/abc", v1("memory", 900, 200), 700, id="v1 container"),
        pytest.param("4:memory:/", v1("memory", 2**63 - 4096, 200), MACHINE, id="v1 without a limit"),
    ],
)
def test_free_memory_is_the_least_that_the_machine_and_the_cgroups_leave(cgroups, memberships, files, free):
    cgroups(memberships, files)
    assert free_memory() == free


def test_without_cgroups_it_is_the_machine_s(cgroups):
    assert free_memory() == MACHINE


def test_replay_that_fits_the_machine_but_not_the_job_is_refused(cgroups):
    cgroups("0::/", v2(".", 200_000_000, 100_000_000))
    with pytest.raises(MemoryError, match=r"0\.1 GB of memory is free"):
        FrameStackReplayBuffer(100_000, spaces.Box(0, 255, (3, 64, 64), np.uint8), spaces.Box(-1, 1, (2,)))
