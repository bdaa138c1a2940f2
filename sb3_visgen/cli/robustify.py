"""``sb3-visgen robustify``."""

import argparse
import inspect
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.augmentations.mixes import CHANGES, DEFAULT_CHANGES
from sb3_visgen.augmentations.spec import AUGMENTATIONS
from sb3_visgen.cli.arguments import add_agent_arguments, find_agent, name_or_yaml
from sb3_visgen.distillation import preview_augmentation, robustify
from sb3_visgen.distillation.outcome import check_place
from sb3_visgen.evaluation.sources import default_n_envs
from sb3_visgen.experiments.evaluating.evaluation import env_of
from sb3_visgen.experiments.evaluating.result_files import retire_results
from sb3_visgen.storage.files import atomic_write, sole_writer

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
    "gradient_steps": "default: 10000, or as many as --time-budget allows",
    "time_budget": "seconds for the whole command's work",
    "n_eval_episodes": "of each check, or 0 for none (default: enough to see a fall of 5%%)",
}


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-visgen robustify",
        description="Distil a trained agent into a robust copy. If it is stopped, the same command goes on.",
    )
    add_agent_arguments(parser)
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
        "--against", nargs="+", choices=CHANGES, help=f"changes to withstand (default: {' '.join(DEFAULT_CHANGES)})"
    )
    parser.add_argument(
        "--front-end", action="store_true", help="put a network that repairs and aligns frames before the policy"
    )
    parser.add_argument("--preview", type=Path, metavar="PNG", help="only draw augmented frames and masks")
    parser.add_argument("--tensorboard-log", metavar="FOLDER")
    parser.add_argument("-o", "--output", type=Path, help="a model file (default: RUN_robust, or MODEL_robust.zip)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier robust copy")
    args = parser.parse_args(argv)

    agent = find_agent(args)
    env_id, env_kwargs = env_of(agent, args.env, args.env_kwargs)
    model = agent.load(args.device)

    def make_env_with(**kwargs: Any) -> VecEnv:
        return agent.make_env(model, env_id, kwargs, default_n_envs(env_id, 10))

    make_env = partial(make_env_with, **env_kwargs)  # A checkpoint records the keywords of a partial.
    statistics = agent.load_statistics()
    if args.preview:
        options = {"against": args.against, "model": model, "vec_normalize": statistics, "seed": args.seed}
        with atomic_write(args.preview) as draft:
            preview_augmentation(make_env, args.augmentation, **options, **agent.layout).save(draft)
        print(f"Saved {args.preview}")
        return
    target = agent.robust_copy(args.output)
    if target.model_path.resolve() == agent.model_path.resolve():
        raise ValueError(f"{target.model_path} is the original. Choose another --output.")
    settings = {name: getattr(args, name) for name in (*_NUMBERS, "augmentation", "against", "front_end")} | agent.layout
    with sole_writer(target.model_path):
        if target.model_path.exists() and not args.overwrite:
            raise FileExistsError(f"{target.model_path} exists. Pass --overwrite, or another --output.")
        check_place(target.model_path, agent.model_path.stat().st_size)
        # The model takes its place last, as its presence marks the run as finished.
        finished = target.model_path.with_stem(f".{target.model_path.stem}")
        robustify(
            model, make_env, vec_normalize=statistics, save_path=finished, tensorboard_log=args.tensorboard_log, **settings
        )
        try:
            target.adopt_robust(finished, agent, settings | ({"wrappers": agent.wrappers} if agent.wrappers else {}))
        except OSError as error:
            raise OSError(f"Cannot write {target.model_path}: {error}. The finished copy is in {finished}.") from error
        retire_results(target.output)
    print(f"Saved {target.model_path}")
