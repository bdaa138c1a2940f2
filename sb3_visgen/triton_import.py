"""
Keep Triton and software OpenGL from crashing each other.

PyTorch imports Triton with its first optimizer. If Mesa has loaded its own LLVM by then, Triton calls that one, and the
process dies.
"""

import importlib
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def import_triton() -> None:
    """Import it, if it is installed, in a way that is safe both before and after OpenGL has started."""
    if sys.platform != "linux" or "triton" in sys.modules or find_spec("triton") is None:
        return
    flags = sys.getdlopenflags()
    # This flag makes a library prefer its own symbols. That also bypasses a preloaded allocator, so it is not always set.
    if b"libLLVM" in Path("/proc/self/maps").read_bytes():
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        importlib.import_module("triton")
    finally:
        sys.setdlopenflags(flags)
