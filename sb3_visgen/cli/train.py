"""``sb3-visgen train``: rl-zoo's own, with checkpoints, where ``-conf`` may name a shipped config and implies ``--algo``."""

import argparse

import rl_zoo3.train

from sb3_visgen.cli.key_values import KeyValues
from sb3_visgen.experiments.training.configs import algo_of, find_config
from sb3_visgen.experiments.training.manager import train
from sb3_visgen.patching import patch


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(usage="beside the zoo's options, which follow", add_help=False, allow_abbrev=False)
    parser.add_argument("--resume", action="store_true", help="go on with the latest run of this config, env and seed, if any")
    parser.add_argument(
        "--checkpoint-every",
        type=float,
        default=600,
        metavar="SECONDS",
        help="0 is every rollout, and -1 only when it stops (default: %(default)s)",
    )
    parser.add_argument("-conf", "--conf-file", "--conf", help="a file, or a shipped config such as ppo_cnsn")
    parser.add_argument("--algo", help="default: the start of the config's name")
    parser.add_argument("--env", default="CartPole-v1", help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=-1, help=argparse.SUPPRESS)
    args, rest = parser.parse_known_args(argv)
    if {"-h", "--help"} & set(rest):
        print(parser.format_help())
    config = find_config(args.conf_file or f"{args.algo or 'ppo'}_baseline")
    names = ["--algo", args.algo or algo_of(config), "--conf-file", str(config), "--env", args.env, "--seed", str(args.seed)]
    with patch(rl_zoo3.train, "StoreDict", KeyValues):
        train([*names, *rest], checkpoint_every=args.checkpoint_every, resume=args.resume, any_seed=args.seed < 0)
