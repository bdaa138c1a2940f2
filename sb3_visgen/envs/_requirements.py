"""What each simulator needs, and the command that provides it."""

import ctypes.util
import sys
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec

from sb3_visgen.envs._procgen.pools import BACKEND


@cache
def has_library(name: str) -> bool:
    return ctypes.util.find_library(name) is not None


@dataclass(frozen=True)
class Requirements:
    """
    The needs of a simulator, checked without loading it.

    :param extra: The extra of this package that installs ``modules``
    :param modules: Python packages
    :param libraries: Shared libraries needed on Linux, with the Debian packages that hold them
    """

    extra: str = ""
    modules: tuple[str, ...] = ()
    libraries: dict[str, str] = field(default_factory=dict)

    def missing(self) -> list[str]:
        """One line for each thing that is missing, ending with its remedy."""
        absent = [module for module in self.modules if find_spec(module) is None]
        problems = [f'Python package {", ".join(absent)}: pip install ".[{self.extra}]" in the repository'] if absent else []
        for library, packages in self.libraries.items():
            if sys.platform == "linux" and not has_library(library):
                problems.append(f"system library lib{library}: sudo apt-get install {packages}")
        return problems

    def require(self) -> None:
        if problems := self.missing():
            raise ImportError("This environment is missing:\n" + "\n".join(f"  - {problem}" for problem in problems))


NOTHING = Requirements()
PROCGEN = Requirements("procgen", (BACKEND,), {"Qt5Gui": "libqt5gui5"} if BACKEND == "envpool" else {})
