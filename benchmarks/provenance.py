"""Which code and which machine a result comes from."""

import os
import platform
import re
import subprocess
from pathlib import Path

import torch as th


def commit() -> str:
    """In a copy of the repository without its history, set ``COMMIT``."""
    command = ["git", "describe", "--always", "--dirty"]
    return os.environ.get("COMMIT") or subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()


def processor(device: str = "cpu") -> str:
    if device == "cuda":
        return th.cuda.get_device_name()
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if platform.system() == "Linux" else []
    return names[0] if names else platform.processor()
