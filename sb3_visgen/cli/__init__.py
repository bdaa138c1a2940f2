"""The ``sb3-visgen`` command."""

import argparse
import importlib
import os
import sys

from sb3_visgen import __version__

# Name: (module, summary). Each module has a function of the command's name that takes the remaining arguments.
_COMMANDS = {
    "demo": ("_demo", "train plain PPO and both methods on Collect, and compare them"),
    "train": ("_zoo", "rl-zoo's train; -conf also takes the name of a shipped config, such as ppo_cnsn"),
    "enjoy": ("_zoo", "rl-zoo's enjoy"),
    "envs": ("_envs", "list environments, their splits and what they still need; save a contact sheet"),
}


def main(argv: list[str] | None = None) -> None:
    """Run a command. Errors about the input end it with a message; set ``SB3_VISGEN_DEBUG=1`` for the traceback."""
    parser = argparse.ArgumentParser(
        prog="sb3-visgen",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="commands:\n" + "\n".join(f"  {name:10} {summary}" for name, (_, summary) in _COMMANDS.items()),
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=_COMMANDS, metavar="command")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see sb3-visgen COMMAND --help")
    args = parser.parse_args(argv)
    module = importlib.import_module(f"sb3_visgen.cli.{_COMMANDS[args.command][0]}")
    try:
        getattr(module, args.command)(args.arguments)
    except (ValueError, OSError, ImportError) as error:
        if os.environ.get("SB3_VISGEN_DEBUG"):
            raise
        sys.exit(f"sb3-visgen {args.command}: {error}")
