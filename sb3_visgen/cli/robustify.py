"""``sb3-visgen robustify``."""

import argparse
import inspect
from pathlib import Path

from sb3_visgen.augmentations.compose import AUGMENTATIONS
from sb3_visgen.augmentations.mixes import CHANGES, DEFAULT_CHANGES
from sb3_visgen.cli.arguments import ANY_AGENT_HELP, add_agent_arguments, add_footage, find_agent, name_or_yaml
from sb3_visgen.distillation import robustify
from sb3_visgen.experiments.robustifying import robustify_agent, save_preview

_NUMBERS = {
    "gradient_steps": int,
    "time_budget": float,
    "clean_share": float,
    "batch_size": int,
    "learning_rate": float,
    "n_states": int,
    "n_eval_episodes": int,
    "seed": int,
}
_HELP = {
    "gradient_steps": "default: 3000, or 10000 with --no-front-end, or 1000 to fit a robust agent to --footage, or as many as "
    "--time-budget allows",
    "n_states": "observations to keep (default: 6000, or 20000 with --no-front-end)",
    "time_budget": "seconds for the whole command's work",
    "n_eval_episodes": "of each check, or 0 for none (default: enough to see a fall of 5%%)",
}


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-visgen robustify",
        description="Make a robust copy of a trained agent. If it is stopped, the same command goes on.",
    )
    add_agent_arguments(parser, ANY_AGENT_HELP)
    parser.add_argument(
        "--frames",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="recordings in place of an env: .npy or .npz files, videos, photos, folders of those, a replay buffer's .pkl "
        "file, or a Minari dataset's folder",
    )
    add_footage(parser, "--footage")
    defaults = inspect.signature(robustify).parameters
    for name, kind in _NUMBERS.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            default=defaults[name].default,
            help=_HELP.get(name, "default: %(default)s"),
        )
    parser.add_argument(
        "--augmentation",
        nargs="+",
        type=name_or_yaml,
        default=defaults["augmentation"].default,
        help=f"any of {', '.join(AUGMENTATIONS)}, or with options, as 'overlay: {{p: 0.5}}'",
    )
    parser.add_argument(
        "--against",
        nargs="+",
        metavar="KIND[=STRENGTH]",
        help=f"changes to withstand, of {', '.join(CHANGES)}, or 'default' for {', '.join(DEFAULT_CHANGES)}",
    )
    parser.add_argument(
        "--front-end",
        action=argparse.BooleanOptionalAction,
        help="put a network that repairs frames before the policy (the default), or else retrain the policy itself",
    )
    previews = parser.add_mutually_exclusive_group()
    previews.add_argument("--preview", type=Path, metavar="PNG", help="only draw augmented frames and masks")
    previews.add_argument(
        "--preview-repair",
        type=Path,
        metavar="PNG",
        help="only draw frames beside what a robust agent's front end makes of them",
    )
    parser.add_argument("--tensorboard-log", metavar="FOLDER")
    parser.add_argument(
        "-o", "--output", type=Path, help="a model file (default: RUN_robust, MODEL_robust.zip or MODEL_robust.pt)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier robust copy")
    args = parser.parse_args(argv)

    if args.frames and (args.env or args.env_kwargs or args.wrappers):
        parser.error("--frames takes the place of an env, so it goes without --env, its arguments and --wrappers")
    if args.footage and (args.preview or args.preview_repair):
        parser.error("a preview takes no --footage. To draw the frames of a place, pass it as --frames")
    agent = find_agent(args, any_kind=True)
    if not (args.frames or args.env or agent.env_id):
        raise ValueError(f"{args.agent} is not in a run folder, so name its environment with --env, or pass --frames.")
    frames = args.frames or agent.choose_env(args.env, args.env_kwargs)
    if picture := args.preview or args.preview_repair:
        options = {name: getattr(args, name) for name in ("augmentation", "against", "seed")}
        save_preview(agent, frames, args.device, picture, repair=args.preview is None, **options)
        print(f"Saved {picture}")
        return
    settings = {name: getattr(args, name) for name in (*_NUMBERS, "augmentation", "against", "front_end")}
    options = {"footage": args.footage, "tensorboard_log": args.tensorboard_log}
    path = robustify_agent(agent, frames, args.device, settings, args.output, args.overwrite, **options)
    print(f"Saved {path}")
