"""rl-zoo's own scripts, with this package's algorithms known."""

import glob
import importlib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import optuna
from rl_zoo3 import ALGOS
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

from sb3_visgen.algorithms import DrQ, DrQv2
from sb3_visgen.experiments.runs.gym_files import loading_without_gym
from sb3_visgen.patching import patch

# The modules that number runs
_RUN_COUNTERS = ("rl_zoo3.exp_manager", "rl_zoo3.utils", "stable_baselines3.common.utils")


def _sample_pixel_params(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict) -> dict[str, Any]:
    """Unlike the zoo's samplers, this leaves ``policy_kwargs``, and so the method, as the config has them."""
    return {
        "learning_rate": trial.suggest_float("learning_rate", 3e-5, 2e-3, log=True),
        "batch_size": trial.suggest_categorical("batch_size", [32, 64, 128, 256, 512]),
        "gamma": trial.suggest_categorical("gamma", [0.9, 0.95, 0.98, 0.99, 0.995]),
        "tau": trial.suggest_float("tau", 0.002, 0.05, log=True),
        "n_steps": trial.suggest_categorical("n_steps", [1, 3, 5]),
    }


def _unchanged(sampled_params: dict[str, Any]) -> dict[str, Any]:
    return sampled_params


ALGOS.update(drq=DrQ, drqv2=DrQv2)
HYPERPARAMS_SAMPLER.update(drq=_sample_pixel_params, drqv2=_sample_pixel_params)
HYPERPARAMS_CONVERTER.update(drq=_unchanged, drqv2=_unchanged)


def _on_any_folder(latest_run_id: Callable[[str, Any], int]) -> Callable[[str, Any], int]:
    """The zoo and SB3 read a log folder's name as a pattern, so in ``logs [v2]`` they find no run, and overwrite the first."""
    return lambda folder, name: latest_run_id(glob.escape(folder), name)


def run_script(script: str, argv: list[str]) -> None:
    """Run the zoo's ``train`` or ``enjoy``, which read ``sys.argv``."""
    with patch(sys, "argv", [f"sb3-visgen {script}", *argv]), loading_without_gym(), ExitStack() as stack:
        for module in map(importlib.import_module, _RUN_COUNTERS):
            stack.enter_context(patch(module, "get_latest_run_id", _on_any_folder(module.get_latest_run_id)))
        getattr(importlib.import_module(f"rl_zoo3.{script}"), script)()
