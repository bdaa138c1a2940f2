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
LAZY_NAMES = """
import sb3_visgen
assert {*sb3_visgen.__all__, "algorithms", "__version__"} <= set(dir(sb3_visgen))
assert sb3_visgen.buffers.FrameStackReplayBuffer and sb3_visgen.evaluation.analysis
from sb3_visgen import *
"""
EVERY_MODULE = """
import importlib, pkgutil, sys
for name in sys.argv[1:]:
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        importlib.import_module(module.name)
print(*sys.modules)
"""


def test_help_loads_no_learning_library():
    words = set(run_python("-c", HELP).split())
    assert {"robustify", "sb3_visgen.cli"} <= words
    assert not {"torch", "stable_baselines3", "scipy", "matplotlib", "pandas"} & words


def test_importing_registers_the_environments():
    assert "VisGen/Collect-v0" in run_python("-c", "import gymnasium, sb3_visgen; print(*gymnasium.registry)").split()


def test_names_work_before_anything_is_loaded():
    run_python("-c", LAZY_NAMES)


def test_the_parts_that_need_only_pytorch_load_no_sb3(require):
    configuration = require("importlinter.api").read_configuration(str(Path(__file__).parents[1] / "pyproject.toml"))
    contracts = {contract["name"]: contract for contract in configuration["contracts_options"]}
    contract = contracts["These parts need only PyTorch"]
    loaded = set(run_python("-c", EVERY_MODULE, *contract["source_modules"]).split())
    assert {*contract["source_modules"], "sb3_visgen.robust.trainer", "torch"} <= loaded
    assert not loaded.intersection(contract["forbidden_modules"])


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
    with pytest.raises(ImportError, match="cannot import name 'image_shapes'"):
        from sb3_visgen.common.images import image_shapes  # noqa: F401


def test_commands_import_triton_before_a_user_s_env_can_start_opengl(require):
    require("triton")
    script = "import sys; from sb3_visgen.cli import main; main(['envs', 'collect']); print('triton' in sys.modules)"
    assert run_python("-c", script).split()[-1] == "True"
