"""What importing the package does, and what it leaves for later. Each test needs a fresh interpreter."""

import ast
from pathlib import Path

import pytest

import sb3_visgen
from tests.support.models import run_python

HELP = """
import atexit, runpy, sys
atexit.register(lambda: print(*sys.modules))
sys.argv[1:] = ["--help"]
runpy.run_module("sb3_visgen", run_name="__main__")
"""
OLD_PATHS = """
from sb3_visgen.envs._mujoco.dmc import DMCEnv
import sb3_visgen
assert DMCEnv is sb3_visgen.envs.mujoco.dmc.DMCEnv
assert {*sb3_visgen.__all__, "algorithms", "callbacks", "__version__"} <= set(dir(sb3_visgen))
assert sb3_visgen.randomization.MonteCarloPredictor is sb3_visgen.MonteCarloPredictor
assert sb3_visgen.buffers.FrameStackReplayBuffer and sb3_visgen.evaluation.analysis
from sb3_visgen.callbacks import AccelerationCallback
from sb3_visgen import *
"""


def test_help_loads_no_learning_library():
    words = set(run_python("-c", HELP).split())
    assert {"robustify", "sb3_visgen.cli"} <= words
    assert not {"torch", "stable_baselines3", "scipy", "matplotlib", "pandas"} & words


def test_importing_registers_the_environments():
    assert "VisGen/Collect-v0" in run_python("-c", "import gymnasium, sb3_visgen; print(*gymnasium.registry)").split()


def test_names_and_old_paths_work_before_anything_is_loaded():
    run_python("-c", OLD_PATHS)


@pytest.mark.parametrize("package", [sb3_visgen, sb3_visgen.envs])
def test_every_name_in_the_stub_loads_and_is_listed(package):
    stub = ast.parse(Path(package.__file__).with_suffix(".pyi").read_text())
    names = {alias.asname: node.module for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert all(getattr(package, name) for name in names)
    assert {name for name, module in names.items() if module} <= set(package.__all__) <= set(names)


def test_unknown_names_are_refused():
    assert not hasattr(sb3_visgen, "missing")
    with pytest.raises(ModuleNotFoundError, match=r"sb3_visgen\.layers\._missing"):
        __import__("sb3_visgen.layers._missing")


def test_commands_import_triton_before_a_user_s_env_can_start_opengl(require):
    require("triton")
    script = "import sys; from sb3_visgen.cli import main; main(['envs', 'collect']); print('triton' in sys.modules)"
    assert run_python("-c", script).split()[-1] == "True"
