"""Which code and which machine a result comes from."""

import os
import platform
import re
import subprocess
from pathlib import Path

import pandas as pd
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


def is_recorded(results: Path, task: str, method: str, seed: int) -> bool:
    """Whether a results file whose rows start with those three has the run."""
    return results.is_file() and f"\n{task},{method},{seed}," in results.read_text()


def append(results: Path, rows: pd.DataFrame, source: dict[str, str]) -> None:
    print(rows.to_string(index=False), flush=True)
    rows.assign(**source).to_csv(results, mode="a", header=not results.is_file(), index=False, lineterminator="\n")
