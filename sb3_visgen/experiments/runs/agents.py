"""A trained agent on disk: a run folder of the zoo, or a model file."""

import importlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.common.files import write_text
from sb3_visgen.common.model_files import load_without_replay, with_zip_suffix
from sb3_visgen.evaluation.matching import vectorize
from sb3_visgen.experiments.runs.algorithms import algorithm_of
from sb3_visgen.experiments.runs.settings import read_settings

_ROBUST_FILE = "robustify.json"


@dataclass
class Agent:
    """
    :param model_path: The model file
    :param output: Where its results go
    :param args: The zoo's command line, if it is a run
    :param config: The zoo's hyperparameters, if it is a run
    :param statistics: Its saved ``VecNormalize``, if any
    """

    model_path: Path
    output: Path
    args: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    statistics: Path | None = None

    @classmethod
    def find(cls, path: Path) -> "Agent":
        """From a run folder, a model file in one (such as a checkpoint), or any other model file."""
        if not path.exists() and path.with_name(f"{path.name}.zip").is_file():
            path = path.with_name(f"{path.name}.zip")
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        folder = path if path.is_dir() else path.parent
        settings = next((file.parent for file in sorted(folder.glob("*/args.yml"))), None)
        if settings is None and path.is_dir():
            raise FileNotFoundError(f"{path} is no run of the zoo, such as logs/ppo/VisGen-Collect-v0_1, and no model file.")
        if settings is None:
            return cls(path, folder / f"{path.stem}_eval")
        final = folder / f"{settings.name}.zip"
        model_path = final if path.is_dir() else path
        statistics = settings / "vecnormalize.pkl"
        return cls(
            model_path,
            folder if model_path == final else folder / f"{path.stem}_eval",
            read_settings(settings / "args.yml"),
            read_settings(settings / "config.yml"),
            statistics if statistics.is_file() else None,
        )

    @property
    def env_id(self) -> str | None:
        return self.args.get("env")

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return dict(self.args.get("env_kwargs") or self.config.get("env_kwargs") or {})

    @property
    def method(self) -> str:
        name = Path(self.args.get("conf_file") or self.args.get("algo") or self.model_path).stem
        return f"{name}+robustify" if (self.model_path.parent / _ROBUST_FILE).is_file() else name

    def load(self, device: str = "auto") -> BaseAlgorithm:
        if not self.model_path.is_file():
            raise FileNotFoundError(f"{self.model_path} does not exist, so the run has not finished.")
        if self.config.get("normalize") and self.statistics is None:
            raise FileNotFoundError(f"The run of {self.model_path} is normalised, but has no vecnormalize.pkl.")
        for package in self.args.get("gym_packages", []):
            importlib.import_module(package)
        return load_without_replay(algorithm_of(self.model_path), self.model_path, device)

    def robust_copy(self, model_path: Path | None = None) -> "Agent":
        """Where a robust copy goes: in the given file, or else in a run folder or a file beside this one."""
        if model_path is None and self.output == self.model_path.parent:
            folder = self.output.resolve().with_name(f"{self.output.resolve().name}_robust")
            return Agent(folder / self.model_path.name, folder, self.args, self.config)
        path = with_zip_suffix(model_path or self.model_path.with_stem(f"{self.model_path.stem}_robust"))
        return Agent(path, path.with_name(f"{path.stem}_eval"))

    def adopt_robust(self, file: Path, original: "Agent", settings: dict[str, Any]) -> None:
        """Move a robust copy here. A run folder gets the original's settings, and loses any earlier copy's results."""
        if self.args:
            name = self.model_path.stem
            shutil.copytree(original.output / name, self.output / name, dirs_exist_ok=True)
            for result in [*self.output.glob("generalization*"), *self.output.glob("analysis.*")]:
                result.unlink()
            write_text(self.output / _ROBUST_FILE, json.dumps({"format": 1, **settings}, indent=1) + "\n")
        file.replace(self.model_path)

    def make_env(
        self,
        model: Any,
        env_id: str,
        env_kwargs: dict[str, Any],
        n_envs: int,
        wrapper: Callable[[gym.Env], gym.Env] | None = None,
    ) -> VecEnv:
        """The env with the run's wrappers, up to its normalisation and frame stack. ``wrapper`` goes innermost."""
        env_wrapper = get_wrapper_class(self.config) or (lambda env: env)
        envs = [Monitor(gym.make(env_id, **env_kwargs)) for _ in range(n_envs)]
        venv = vectorize([env_wrapper(env if wrapper is None else wrapper(env)) for env in envs], model)
        # A native pool cannot seed each episode, and changes nothing else.
        names = self.config.get("vec_env_wrapper") or []
        names = [name for name in (names if isinstance(names, list) else [names]) if "native_pool" not in str(name)]
        vec_wrapper: Any = get_wrapper_class({"env_wrapper": names})
        return vec_wrapper(venv)
