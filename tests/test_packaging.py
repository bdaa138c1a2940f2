"""The package's metadata against its source."""

import ast
import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def imported_packages():
    for file in (ROOT / "sb3_visgen").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.split(".")[0]


def test_every_package_that_is_imported_is_declared(require):
    project = require("hatchling.metadata.core").ProjectMetadata(str(ROOT), None).core_raw_metadata
    extras = {name: lines for name, lines in project["optional-dependencies"].items() if name not in ("tests", "docs")}
    lines = [*project["dependencies"], *(line for lines in extras.values() for line in lines)]
    declared = {canonical(re.match(r"[\w.-]+", line)[0]) for line in lines}
    providers = packages_distributions()
    foreign = (set(imported_packages()) & providers.keys()) - sys.stdlib_module_names - {"sb3_visgen"}
    assert {"torch", "yaml"} <= foreign
    assert [name for name in sorted(foreign) if declared.isdisjoint(map(canonical, providers[name]))] == []
