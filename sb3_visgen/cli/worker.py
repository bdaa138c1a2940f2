"""Script: the process that a sweep starts for each job."""

import argparse
import sys
from unittest import mock

from sb3_visgen.cli import main
from sb3_visgen.experiments.sweeps.workers import serve


def _exit_with_cause(parser: argparse.ArgumentParser, message: str) -> None:
    """argparse would only print it, and exit with a bare status."""
    sys.exit(f"{parser.prog}: {message}")


if __name__ == "__main__":
    with mock.patch.object(argparse.ArgumentParser, "error", _exit_with_cause):
        serve(main)
