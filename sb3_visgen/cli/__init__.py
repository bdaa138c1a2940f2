"""The ``sb3-visgen`` command."""

import argparse
import importlib
import os
import sys

import gymnasium as gym

from sb3_visgen import __version__
from sb3_visgen.triton_import import import_triton

# Each command is the function `run` of the module of its name, and takes the remaining arguments.
_COMMANDS = {
    "demo": "train an agent on a small game, make a robust copy, and compare the two",
    "train": "rl-zoo's train, with checkpoints; -conf also takes the name of a shipped config, such as ppo_cnsn",
    "enjoy": "rl-zoo's enjoy",
    "envs": "list environments, their splits and what they still need; save a contact sheet",
    "eval": "measure how an agent fares when the picture changes",
    "robustify": "make a robust copy of a trained agent",
    "diagnose": "tell from footage of a place whether a robust agent will work there, and why not",
    "export": "export an agent with its preprocessing to ONNX, TorchScript or torch.export",
    "sweep": "train and evaluate methods x envs x seeds, locally or on Slurm",
    "report": "turn a folder of runs into one HTML page, and tables",
}


def main(argv: list[str] | None = None) -> None:
    """Run a command. Errors about the input end it with a message; set ``SB3_VISGEN_DEBUG=1`` for the traceback."""
    parser = argparse.ArgumentParser(
        prog="sb3-visgen",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="commands:\n" + "\n".join(f"  {name:10} {summary}" for name, summary in _COMMANDS.items()),
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=_COMMANDS, metavar="command")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see sb3-visgen COMMAND --help")
    args = parser.parse_args(argv)
    import_triton()  # Before a user's env can start OpenGL
    module = importlib.import_module(f"sb3_visgen.cli.{args.command}")
    try:
        module.run(args.arguments)
    except (ValueError, OSError, ImportError, MemoryError, FloatingPointError, gym.error.Error) as error:
        if os.environ.get("SB3_VISGEN_DEBUG"):
            raise
        sys.exit(f"sb3-visgen {args.command}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
