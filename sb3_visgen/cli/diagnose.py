"""``sb3-visgen diagnose``."""

import argparse
from pathlib import Path

from sb3_visgen.cli.arguments import ANY_AGENT_HELP, add_agent_arguments, add_footage, find_agent
from sb3_visgen.experiments.diagnosing import diagnose_agent


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-visgen diagnose",
        description="Estimate from footage of a place how well a robust agent will work there, and name any slip. "
        "Only an agent that carries no frames of its training needs --seen or an environment.",
    )
    add_agent_arguments(parser, ANY_AGENT_HELP.replace(" an .onnx file;", ""))
    add_footage(parser, "footage")
    parser.add_argument(
        "--frame-skip", type=int, default=1, metavar="N", help="frames of the footage in one step of the agent (default: 1)"
    )
    parser.add_argument("--seen", nargs="+", type=Path, metavar="PATH", help="recordings of the training env")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", type=Path, metavar="HTML", help="save a page with the verdict and some frames")
    args = parser.parse_args(argv)

    if args.seen and (args.env or args.env_kwargs or args.wrappers):
        parser.error("--seen takes the place of an env, so it goes without --env, its arguments and --wrappers")
    agent = find_agent(args, any_kind=True)
    options = {"frame_skip": args.frame_skip, "seed": args.seed, "save_path": args.output}
    diagnose_agent(agent, args.footage, args.device, args.seen, args.env, args.env_kwargs, **options)
    if args.output:
        print(f"Saved {args.output}")
