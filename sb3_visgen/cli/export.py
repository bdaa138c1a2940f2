"""``sb3-visgen export``."""

import argparse
from pathlib import Path

from sb3_visgen.cli.arguments import ANY_AGENT_HELP, find_agent
from sb3_visgen.experiments.exporting import export_stored_agent


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-visgen export",
        description="Export an agent with its preprocessing to a file that runs without SB3, and check that it acts the same.",
    )
    parser.add_argument("agent", type=Path, help=ANY_AGENT_HELP.replace(" an .onnx file;", ""))
    parser.add_argument(
        "-o", "--output", type=Path, help="a file ending in .onnx, .pt (TorchScript) or .pt2 (default: MODEL.onnx beside it)"
    )
    parser.add_argument(
        "--channels-last",
        action="store_true",
        help="take images as (height, width, channels), as most envs and cameras give them (default: as the policy does)",
    )
    parser.add_argument("--vec-normalize", type=Path, metavar="PKL", help="saved VecNormalize statistics (default: the run's)")
    parser.add_argument("--drop-monte-carlo", action="store_true", help="export a policy with mc_samples as if it had none")
    parser.add_argument(
        "--example", type=Path, metavar="NPY", help="for a module without a front end: observations, in a .npy or .npz file"
    )
    parser.add_argument("--unfamiliarity", action="store_true", help="add an output that is above 1 for unfamiliar frames")
    parser.add_argument("--gym-packages", nargs="+", default=[], help="packages to import before the model is loaded")
    parser.set_defaults(env=None, wrappers=[])  # It makes no env.
    args = parser.parse_args(argv)
    options = {name: getattr(args, name) for name in ("channels_last", "drop_monte_carlo", "unfamiliarity")}
    print(export_stored_agent(find_agent(args, any_kind=True), args.output, args.example, **options))
