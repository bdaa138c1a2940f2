"""rl-zoo's own ``train`` and ``enjoy``, with this package's configs and algorithms known."""

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rl_zoo3.exp_manager import ExperimentManager

from sb3_visgen._configs import algo_of, find_config


class _Manager(ExperimentManager):
    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        hyperparams, saved = super().read_hyperparameters()
        # The zoo would evaluate in an env built without the config's `env_kwargs`.
        self.eval_env_kwargs = {**hyperparams.get("env_kwargs", {}), **self.eval_env_kwargs}
        return hyperparams, saved


def _run(script: str, argv: list[str]) -> None:
    module = importlib.import_module(f"rl_zoo3.{script}")
    # The zoo's scripts read sys.argv and offer no hook for the manager.
    with patch.object(sys, "argv", [f"sb3-visgen {script}", *argv]), patch.object(module, "ExperimentManager", _Manager):
        getattr(module, script)()


def train(argv: list[str]) -> None:
    """Train with rl-zoo. ``-conf`` also takes the name of a shipped config, such as ppo_cnsn, and implies ``--algo``."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo")
    parser.add_argument("-conf", "--conf-file")
    args, rest = parser.parse_known_args(argv)
    config = find_config(args.conf_file or f"{args.algo or 'ppo'}_baseline")
    _run("train", ["--algo", args.algo or algo_of(Path(config)), "--conf-file", str(config), *rest])


def enjoy(argv: list[str]) -> None:
    """Replay a trained agent with rl-zoo."""
    _run("enjoy", argv)
