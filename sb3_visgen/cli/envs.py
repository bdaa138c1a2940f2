"""``sb3-visgen envs``."""

import argparse
from pathlib import Path

from sb3_visgen.cli.arguments import add_env_kwargs
from sb3_visgen.experiments.catalog import print_list, save_sheet


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-visgen envs", description="List environments, their splits and their needs.")
    parser.add_argument("patterns", nargs="*", help="only ids that contain one of these")
    parser.add_argument("--sheet", type=Path, metavar="PNG", help="save a picture of each split (default: one id per family)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the pictured episodes")
    add_env_kwargs(parser)
    args = parser.parse_args(argv)
    print_list(args.patterns)
    if args.sheet:
        save_sheet(args.patterns, args.sheet, args.seed, args.env_kwargs)
        print(f"Saved {args.sheet}")
