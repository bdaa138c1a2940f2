"""Arguments that several commands share."""

import argparse
import importlib
import os
from pathlib import Path
from typing import Any

import yaml

from sb3_visgen.adapters.statistics import NO_STATISTICS
from sb3_visgen.cli.key_values import KeyValues
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.other_agents import OtherAgent, is_other_agent
from sb3_visgen.experiments.runs.user_code import env_factory, look_in
from sb3_visgen.observations.options import layout_options

ANY_AGENT_HELP = (
    "a run folder of the zoo; a model file; a policy or module in a .pt or .pth file; an .onnx file; "
    "or a model, module or function in your code, as module:name or file.py:name"
)


def add_agent_arguments(parser: argparse.ArgumentParser, agent_help: str = "a run folder of the zoo, or a model file") -> None:
    """The agent, its env and the description of its observation. :func:`find_agent` reads them."""
    parser.add_argument("agent", type=Path, help=agent_help)
    help_text = f"saved VecNormalize statistics, or {NO_STATISTICS} if only rewards were normalised (default: the run's)"
    parser.add_argument("--vec-normalize", type=Path, metavar="PKL", help=help_text)
    parser.add_argument("--device", default="auto")

    env = parser.add_argument_group("environment")
    env.add_argument(
        "--env", help="an id, or your function that makes it: module:function or file.py:function (default: the run's)"
    )
    add_env_kwargs(env)
    env.add_argument(
        "--wrappers",
        nargs="+",
        type=name_or_yaml,
        default=[],
        metavar="WRAPPER",
        help="to put around it, innermost first: module.Wrapper, or with arguments, as 'module.Wrapper: {size: 64}'",
    )
    env.add_argument("--gym-packages", nargs="+", default=[], help="packages to import, which register your environment")

    layout = parser.add_argument_group("observation", "These describe the observation where its space does not tell.")
    keys: dict[str, Any] = {"nargs": "*", "metavar": "KEY"}
    layout.add_argument("--image-keys", **keys, help="the entries of a Dict that are images")
    layout.add_argument("--depth-keys", **keys, help="those that are depth, which is moved but never recoloured")
    layout.add_argument("--segmentation-keys", **keys, help="those that are segmentations, likewise")
    layout.add_argument("--channels-first", action=argparse.BooleanOptionalAction, help="whether channels come before rows")
    per_key: dict[str, Any] = {"nargs": "+", "action": _OneOrByKey}
    layout.add_argument(
        "--frame-channels", **per_key, metavar="N", help="of one frame: 1, 3 or 4 (RGB-D); or KEY:N for each entry"
    )
    layout.add_argument(
        "--value-range", **per_key, metavar="VALUE", help="black and white, as 0 255; or KEY:0,255 for each entry"
    )


def add_env_kwargs(parser: Any) -> None:
    """Both flags fill ``env_kwargs``."""
    help_text = "its arguments, as Python values or plain text: image_size:64 split:color_hard"
    parser.add_argument("--env-kwargs", nargs="+", action=KeyValues, default={}, metavar="KEY:VALUE", help=help_text)
    help_text = "your copy of DMC-GB's data"
    parser.add_argument("--data-dir", action=_DataDir, dest="env_kwargs", default={}, metavar="PATH", help=help_text)


def add_footage(parser: argparse.ArgumentParser, name: str) -> None:
    """A positional argument or a flag, whose value is what ``footage`` takes: a list of paths, or a dict of such lists."""
    help_text = "videos, folders of frames, or .npy or .npz files; KEY=PATH for each camera or other entry of a Dict"
    parser.add_argument(name, nargs="+", action=_Footage, metavar="FOOTAGE", help=help_text)


def name_or_yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no name, and no YAML such as 'name: {{option: 0.5}}'") from error


class _Footage(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: Any = None) -> None:
        by_key: dict[str | None, list[Path]] = {}
        for item in values:  # The name of a file may have that sign too.
            key, path = item.split("=", 1) if "=" in item and not os.path.exists(item) else (None, item)
            if not path:
                parser.error(f"the footage {item!r} names no file or folder")
            by_key.setdefault(key, []).append(Path(path))
        if None in by_key and len(by_key) > 1:
            parser.error(f"some of the footage is KEY=PATH, so {by_key[None][0]} needs its key too")
        setattr(namespace, self.dest, by_key.get(None, by_key))


class _DataDir(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: Any = None) -> None:
        namespace.env_kwargs = namespace.env_kwargs | {"data_dir": values}


class _OneOrByKey(argparse.Action):
    """Reads ``3`` or ``0 255`` as one value for all entries, and ``wrist:3`` or ``wrist:0,255`` as a dict."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: Any = None) -> None:
        def read(text: str) -> Any:
            return int(text) if self.dest == "frame_channels" else tuple(map(float, text.split(",")))

        try:
            pairs = [item.rsplit(":", 1) for item in values]
            by_key = any(len(pair) == 2 for pair in pairs)
            setattr(namespace, self.dest, {key: read(text) for key, text in pairs} if by_key else read(",".join(values)))
        except ValueError:
            parser.error(f"cannot read {option_string} {' '.join(values)}: it takes {self.help}")


def find_agent(args: argparse.Namespace, any_kind: bool = False) -> Agent:
    """:param any_kind: Whether the command takes agents other than SB3's algorithms"""
    look_in(Path.cwd())
    for package in args.gym_packages:
        importlib.import_module(package)
    agent = (OtherAgent if any_kind and is_other_agent(args.agent) else Agent).find(args.agent)
    if args.vec_normalize not in (None, Path(NO_STATISTICS)) and not args.vec_normalize.is_file():
        raise FileNotFoundError(f"{args.vec_normalize} does not exist.")
    agent.statistics = args.vec_normalize or agent.statistics
    agent.wrappers, agent.layout = args.wrappers, layout_options(vars(args))
    if args.env:
        env_factory(args.env)  # Its module may hold classes that the model needs.
    return agent
