"""``sb3-visgen eval``."""

import argparse
from dataclasses import fields
from pathlib import Path

from sb3_visgen.cli.arguments import add_agent_arguments, find_agent
from sb3_visgen.envs.effects import ALL_SHIFTS, SHIFTS
from sb3_visgen.experiments.evaluating.evaluation import EvalOptions, evaluate_agent


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-visgen eval",
        description="Evaluate an agent on a benchmark's splits, or on shifted versions of your own environment.",
    )
    add_agent_arguments(parser)
    parser.add_argument("--splits", nargs="+", default=(), help="only these unseen splits of a benchmark")
    parser.add_argument(
        "--shifts",
        nargs="+",
        choices=ALL_SHIFTS,
        metavar="SHIFT",
        default=(),
        help=f"any of %(choices)s (default for your own environment: {', '.join(SHIFTS)})",
    )
    parser.add_argument("--strengths", nargs="+", type=float, default=EvalOptions.strengths, help="of the shifts, from 0 to 1")
    parser.add_argument(
        "--backgrounds", metavar="FOLDER", help="your videos or photos, for the shifts or else for the benchmark"
    )
    parser.add_argument("--mask", metavar="KEY", help="for the background shift: a segmentation in info or in the observation")
    parser.add_argument(
        "--background-ids", nargs="+", type=int, metavar="ID", help="its values that mean background (default: 0)"
    )
    parser.add_argument("--episodes", type=int, default=EvalOptions.episodes, help="per split (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=EvalOptions.seed, help="of the first episode")
    parser.add_argument("--stochastic", action="store_true", help="sample actions")
    parser.add_argument("--mc-samples", type=int, default=0, help="act by Monte Carlo inference with this many kernels")
    parser.add_argument("--no-video", dest="video", action="store_false")
    parser.add_argument(
        "--analyses", action="store_true", help="add Grad-CAM, cycle-consistency, t-SNE, FGSM and the MC curve"
    )
    parser.add_argument("-o", "--output", type=Path, help="folder for the results (default: the run's, or MODEL_eval)")
    args = parser.parse_args(argv)
    agent = find_agent(args)
    agent.output = args.output or agent.output
    options = EvalOptions(**{field.name: getattr(args, field.name) for field in fields(EvalOptions)})
    result, files = evaluate_agent(agent, options)
    print(result, end="\n\n")
    print("\n".join(f"Saved {file}" for file in files))
