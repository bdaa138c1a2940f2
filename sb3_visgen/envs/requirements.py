"""What each simulator needs, and the command that provides it."""

import ctypes.util
import os
import sys
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from sb3_visgen.envs.procgen.pools import BACKEND

_EGL_PACKAGES = "libegl1 libegl-mesa0 libgl1-mesa-dri libgl1"
GL_REMEDY = f"Without a display: sudo apt-get install {_EGL_PACKAGES}, and set MUJOCO_GL=egl or leave it unset."


@cache
def has_library(name: str) -> bool:
    return ctypes.util.find_library(name) is not None


def has_display() -> bool:
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _opengl_problem() -> str | None:
    setting = os.environ.get("MUJOCO_GL")
    usable = {"egl": has_library("EGL"), "osmesa": has_library("OSMesa"), "glfw": has_display()}
    if setting is None:
        return None if any(usable.values()) else f"system library libEGL: sudo apt-get install {_EGL_PACKAGES}"
    return None if usable.get(setting) else f"a working GL setting, which MUJOCO_GL={setting} is not here. {GL_REMEDY}"


@dataclass(frozen=True)
class Requirements:
    """
    The needs of a simulator, checked without loading it.

    :param extra: The extra of this package that installs ``modules``
    :param modules: Python packages
    :param libraries: Shared libraries needed on Linux, with the Debian packages that hold them
    :param opengl: Whether MuJoCo must be able to render
    :param server: What the user must start, which cannot be checked from here
    """

    extra: str = ""
    modules: tuple[str, ...] = ()
    libraries: dict[str, str] = field(default_factory=dict)
    opengl: bool = False
    server: str = ""

    def missing(self) -> list[str]:
        """One line for each thing that is missing, ending with its remedy."""
        problems = []
        if absent := [module for module in self.modules if find_spec(module) is None]:
            problems.append(f'Python package {", ".join(absent)}: pip install ".[{self.extra}]" in the repository')
            if self.extra == "dmc" and sys.version_info[:2] not in ((3, 11), (3, 12)):
                problems[0] += ", with Python 3.11 or 3.12"
        for library, packages in self.libraries.items():
            if sys.platform == "linux" and not has_library(library):
                problems.append(f"system library lib{library}: sudo apt-get install {packages}")
        if self.opengl and sys.platform == "linux" and (problem := _opengl_problem()):
            problems.append(problem)
        return problems

    def require(self) -> None:
        if problems := self.missing():
            raise ImportError("This environment is missing:\n" + "\n".join(f"  - {problem}" for problem in problems))


def _procgen_needs_qt() -> bool:
    """Later wheels of envpool bring their own."""
    spec = find_spec("envpool") if BACKEND == "envpool" else None
    return spec is not None and not any(Path(spec.origin or "").parents[1].glob("envpool.libs/libQt*Gui*"))


NOTHING = Requirements()
PROCGEN = Requirements("procgen", (BACKEND,), {"Qt5Gui": "libqt5gui5"} if _procgen_needs_qt() else {})
DMC = Requirements("dmc", ("dm_control", "shimmy", "skimage"), opengl=True)
MUJOCO = Requirements("dmc", ("dm_control", "labmaze"), opengl=True)
HOPPER = Requirements("hopper", ("mujoco", "imageio"))
CARLA = Requirements("carla", ("carla",), server="a CARLA 0.9.16 server: ./CarlaUE4.sh -RenderOffScreen -carla-rpc-port=2000")
