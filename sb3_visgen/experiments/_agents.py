"""A trained agent on disk: a run folder of the zoo, or a model file."""

import importlib
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from rl_zoo3.utils import get_wrapper_class
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.algorithms import DrQ, DrQv2, NetRandPPO, NetRandSAC
from sb3_visgen.evaluation._matching import vectorize

# A model file does not name its algorithm. The first whose attributes are all in the file is taken. DDPG is TD3.
_TELLTALES: list[tuple[type[BaseAlgorithm], set[str]]] = [
    (DrQv2, {"exploration_steps"}),
    (DrQ, {"initial_ent_coef"}),
    (NetRandPPO, {"fm_coef", "clip_range"}),
    (NetRandSAC, {"fm_coef"}),
    (TRPO, {"cg_max_steps"}),
    (RecurrentPPO, {"_last_lstm_states"}),
    (TQC, {"top_quantiles_to_drop_per_net"}),
    (CrossQ, {"target_entropy", "policy_delay"}),
    (SAC, {"target_entropy"}),
    (TD3, {"policy_delay"}),
    (QRDQN, {"n_quantiles"}),
    (DQN, {"exploration_fraction"}),
    (PPO, {"clip_range"}),
    (A2C, {"vf_coef"}),
    (ARS, {"n_delta"}),
]


class _ZooLoader(yaml.SafeLoader):
    """Reads the zoo's ``args.yml`` and ``config.yml``, which are OrderedDicts, without running anything in them."""


_ZooLoader.add_constructor(
    "tag:yaml.org,2002:python/object/apply:collections.OrderedDict",
    lambda loader, node: dict(loader.construct_sequence(node, deep=True)[0]),
)
_ZooLoader.add_constructor("tag:yaml.org,2002:python/tuple", lambda loader, node: tuple(loader.construct_sequence(node)))
_ZooLoader.add_multi_constructor("tag:yaml.org,2002:python/", lambda loader, name, node: name)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.load(path.read_bytes(), _ZooLoader))
    except (yaml.YAMLError, TypeError, ValueError, IndexError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def read_model_data(path: Path) -> dict[str, Any]:
    """The attributes in a model file, without unpickling any."""
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a whole Stable-Baselines3 model file: {error}") from error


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
            _read_yaml(settings / "args.yml"),
            _read_yaml(settings / "config.yml"),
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
        return Path(self.args["conf_file"]).stem if self.args.get("conf_file") else str(self.args.get("algo", self.model_path.stem))

    def load(self, device: str = "auto") -> BaseAlgorithm:
        if not self.model_path.is_file():
            raise FileNotFoundError(f"{self.model_path} does not exist, so the run has not finished.")
        if self.config.get("normalize") and self.statistics is None:
            raise FileNotFoundError(f"The run of {self.model_path} is normalised, but has no vecnormalize.pkl.")
        for package in self.args.get("gym_packages", []):
            importlib.import_module(package)
        data = read_model_data(self.model_path)
        algo = next((algo for algo, names in _TELLTALES if names <= data.keys()), None)
        if algo is None:
            raise ValueError(f"{self.model_path} is of no algorithm of SB3, sb3-contrib or sb3_visgen.")
        if algo is PPO and "maskable" in data["policy_class"].get("__module__", ""):
            algo = MaskablePPO
        # A stock replay buffer is allocated on loading, whether or not it will be used.
        small: dict[str, Any] = {"buffer_size": 1} if "buffer_size" in data and algo not in (DrQ, DrQv2) else {}
        model = algo.load(self.model_path, device=device, **small)
        if small:
            vars(model).update(buffer_size=data["buffer_size"], replay_buffer=None)
        return model

    def make_env(
        self, model: Any, env_id: str, env_kwargs: dict[str, Any], n_envs: int, wrapper: Callable[[gym.Env], gym.Env] | None = None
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
