"""Arguments that several commands share."""

import argparse
import importlib
from pathlib import Path

from rl_zoo3.utils import StoreDict

from sb3_visgen.experiments.runs.agents import Agent


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", type=Path, help="a run folder of the zoo, or a model file")
    parser.add_argument("--env", help="environment id (default: the run's)")
    add_env_kwargs(parser)
    parser.add_argument("--gym-packages", nargs="+", default=[], help="packages to import, which register your environment")
    parser.add_argument("--vec-normalize", type=Path, metavar="PKL", help="saved VecNormalize statistics (default: the run's)")
    parser.add_argument("--device", default="auto")


def add_env_kwargs(parser: argparse.ArgumentParser) -> None:
    help_text = "environment arguments, as in the zoo: image_size:64 data_dir:\"'path'\""
    parser.add_argument("--env-kwargs", nargs="+", action=_Literals, default={}, metavar="KEY:VALUE", help=help_text)


class _Literals(StoreDict):
    def __call__(self, parser: argparse.ArgumentParser, *args: object, **kwargs: object) -> None:
        try:
            super().__call__(parser, *args, **kwargs)
        except (NameError, SyntaxError) as error:
            parser.error(f"--env-kwargs takes KEY:VALUE with Python values, so quote text as key:\"'text'\" ({error})")


def find_agent(args: argparse.Namespace) -> Agent:
    for package in args.gym_packages:
        importlib.import_module(package)
    agent = Agent.find(args.agent)
    agent.statistics = args.vec_normalize or agent.statistics
    return agent
