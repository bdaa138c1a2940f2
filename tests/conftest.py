import importlib
import multiprocessing
import os
import signal

import pytest

# Tests run in parallel, as do the processes that they start.
os.environ["OMP_NUM_THREADS"] = "1"
# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Else each process that a test starts takes seconds to import these. The first such test starts the server for all.
multiprocessing.set_forkserver_preload(["rl_zoo3.train", "torch._dynamo", "scipy.stats", "scipy.ndimage", "pytest"])
pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--require-all", action="store_true", help="fail tests whose simulator or library is missing")
    parser.addoption("--every-split", action="store_true", help="check every split of every DMC task, not one of each")
    parser.addoption("--cuda", action="store_true", help="show torch the GPU, for the tests that have `cuda` in their name")


def pytest_configure(config):
    if not config.getoption("--cuda"):  # SB3 would put every model there, and most tests give it tensors on the CPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--every-split"):
        items[:] = [item for item in items if not item.get_closest_marker("every_split")]


@pytest.fixture
def require(request):
    """Skip, naming what is missing, unless an env id can run here or a module can be imported. It returns the module."""
    from sb3_visgen.envs.registry import find

    stop = pytest.fail if request.config.getoption("--require-all") else pytest.skip

    def check(name):
        if name.startswith("VisGen/"):
            return stop("; ".join(missing)) if (missing := find(name).requirements.missing()) else None
        try:
            return importlib.import_module(name)
        except ImportError as error:
            stop(str(error))

    return check


@pytest.fixture
def any_cpu_has_bfloat16(monkeypatch):
    """Or else, on some CPUs, a test of ``AccelerationCallback(bfloat16=True)`` would run in float32."""
    monkeypatch.setattr("sb3_visgen.methods.acceleration.has_fast_bfloat16", lambda device: True)


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    """Write a module that this process can import, and a new one cannot."""

    def write(source):
        name = f"user_{tmp_path.name}".replace("-", "_")
        (folder := tmp_path / "code").mkdir()
        (folder / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module(name)

    return write
