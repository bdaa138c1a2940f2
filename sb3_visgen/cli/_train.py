"""``sb3-visgen train``: rl-zoo's own, where ``-conf`` may name a shipped config and implies ``--algo``."""

import argparse

from sb3_visgen.experiments._configs import algo_of, find_config, read_entry
from sb3_visgen.experiments._zoo import run_script


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo")
    parser.add_argument("-conf", "--conf-file", "--conf")
    parser.add_argument("--env", default="CartPole-v1")
    args, rest = parser.parse_known_args(argv)
    config = find_config(args.conf_file or f"{args.algo or 'ppo'}_baseline")
    read_entry(config, args.env)  # Its errors name the file, unlike the zoo's.
    run_script("train", ["--algo", args.algo or algo_of(config), "--conf-file", str(config), "--env", args.env, *rest])
