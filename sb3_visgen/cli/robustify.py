"""``sb3-visgen robustify``."""

import argparse
import inspect
from pathlib import Path

import yaml

from sb3_visgen.augmentations.spec import AUGMENTATIONS
from sb3_visgen.cli.arguments import add_agent_arguments, find_agent
from sb3_visgen.distillation import robustify
from sb3_visgen.evaluation.evaluate import default_n_envs
from sb3_visgen.experiments.evaluating.evaluation import env_of

_NUMBERS = {
    "gradient_steps": int,
    "batch_size": int,
    "learning_rate": float,
    "n_states": int,
    "n_eval_episodes": int,
    "seed": int,
}


def _augmentation(text: str) -> object:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no name, and no YAML such as 'overlay: {{p: 0.5}}'") from error


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-visgen robustify", description="Distil a trained agent into a robust copy.")
    add_agent_arguments(parser)
    defaults = inspect.signature(robustify).parameters
    for name, kind in _NUMBERS.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=kind, default=defaults[name].default, help="default: %(default)s"
        )
    parser.add_argument(
        "--augmentation",
        nargs="+",
        type=_augmentation,
        default=defaults["augmentation"].default,
        help=f"any of {', '.join(AUGMENTATIONS)}, or with options, as 'overlay: {{p: 0.5}}'",
    )
    parser.add_argument("-o", "--output", type=Path, help="a model file (default: RUN_robust, or MODEL_robust.zip)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier robust copy")
    args = parser.parse_args(argv)

    agent = find_agent(args)
    env_id, env_kwargs = env_of(agent, args.env, args.env_kwargs)
    target = agent.robust_copy(args.output)
    if target.model_path.resolve() == agent.model_path.resolve():
        raise ValueError(f"{target.model_path} is the original. Choose another --output.")
    if target.model_path.exists() and not args.overwrite:
        raise FileExistsError(f"{target.model_path} exists. Pass --overwrite, or another --output.")
    model = agent.load(args.device)
    n_envs = default_n_envs(env_id, 10)
    settings = {name: getattr(args, name) for name in (*_NUMBERS, "augmentation")}
    robust = robustify(
        model, lambda: agent.make_env(model, env_id, env_kwargs, n_envs), vec_normalize=agent.statistics, **settings
    )
    target.save_robust(robust, agent, settings)
    print(f"Saved {target.model_path}")
