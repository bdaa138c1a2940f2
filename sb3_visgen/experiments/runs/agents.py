"""A trained agent on disk: a run folder of the zoo, or a model file."""

import importlib
import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, is_vecenv_wrapped
from typing_extensions import Self

from sb3_visgen.adapters.model_files import load_without_replay, read_model_data, with_zip_suffix
from sb3_visgen.adapters.statistics import NO_STATISTICS, Normalization
from sb3_visgen.envs.shift import as_env
from sb3_visgen.envs.vec_layers import complete
from sb3_visgen.evaluation.matching import vectorize
from sb3_visgen.evaluation.sources import is_benchmark
from sb3_visgen.experiments.runs.algorithms import algorithm_of
from sb3_visgen.experiments.runs.gym_files import gym_spaces, load_statistics
from sb3_visgen.experiments.runs.manifest import ROBUSTIFY_FILE, Manifest
from sb3_visgen.experiments.runs.settings import read_settings
from sb3_visgen.experiments.runs.user_code import WrapperSpec, env_factory, load_wrappers
from sb3_visgen.observations.spec import find_image_keys
from sb3_visgen.storage.files import atomic_write

# What the zoo writes in a run's inner folder
_SETTINGS_FILES, _STATISTICS_FILE = ("args.yml", "config.yml", "command.txt"), "vecnormalize.pkl"


@dataclass
class Agent:
    """
    :param model_path: The model file
    :param output: Where its results go
    :param args: The zoo's command line, if it is a run
    :param config: The zoo's hyperparameters, if it is a run
    :param statistics: Its saved ``VecNormalize``, if any, or ``NO_STATISTICS`` if the user says that it needs none
    :param wrappers: Those that the user has named, to put around its env
    :param layout: The options that the user has given to describe its observation
    """

    model_path: Path
    output: Path
    args: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    statistics: Path | None = None
    wrappers: list[WrapperSpec] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_file(cls, path: Path) -> Self:
        """One that is no run. Its results go in a folder beside it."""
        return cls(path, path.with_name(f"{path.stem}_eval"))

    @classmethod
    def find(cls, path: Path) -> "Agent":
        """From a run folder, a model file in one (such as a checkpoint), or any other model file."""
        if not path.exists() and path.with_name(f"{path.name}.zip").is_file():
            path = path.with_name(f"{path.name}.zip")
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        folder = path if path.is_dir() else path.parent
        manifest = Manifest.read(folder)
        if not manifest.has_settings:
            if path.is_dir():
                raise FileNotFoundError(
                    f"{path} is no run of the zoo, such as logs/ppo/VisGen-Collect-v0_1, and no model file."
                )
            return cls.of_file(path)
        agent = cls(manifest.model, folder) if path in (folder, manifest.model) else cls.of_file(path)
        agent.args = read_settings(manifest.settings_folder / "args.yml")
        agent.config = read_settings(manifest.settings_folder / "config.yml")
        if (statistics := manifest.settings_folder / _STATISTICS_FILE).is_file():
            agent.statistics = statistics
        return agent

    @property
    def base_path(self) -> Path:
        """The file after which those that are made from this agent are named."""
        return self.model_path

    @property
    def env_id(self) -> str | None:
        return self.args.get("env")

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return dict(self.args.get("env_kwargs") or self.config.get("env_kwargs") or {})

    @property
    def method(self) -> str:
        name = Path(self.args.get("conf_file") or self.args.get("algo") or self.model_path).stem
        return f"{name}+robustify" if (self.model_path.parent / ROBUSTIFY_FILE).is_file() else name

    @property
    def robustify_settings(self) -> dict[str, Any]:
        """Those with which ``robustify`` made this run. Any other agent has none."""
        file = self.output / ROBUSTIFY_FILE
        return json.loads(file.read_bytes()) if file.is_file() else {}

    def choose_env(self, env_id: str | None, env_kwargs: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The env that was asked for, or else the run's, with the run's arguments if it is the same."""
        env_id = env_id or self.env_id
        if env_id is None:
            raise ValueError(f"{self.model_path} is not in a run folder, so name its environment with --env.")
        is_benchmark(env_id)  # It refuses a misspelt one.
        trained_with = self.env_kwargs if env_id == self.env_id else {}
        return env_id, trained_with | env_kwargs

    def load(self, device: str = "auto") -> BaseAlgorithm:
        if not self.model_path.is_file():
            raise FileNotFoundError(f"{self.model_path} does not exist, so the run has not finished.")
        if self.config.get("normalize") and self.statistics is None:
            raise FileNotFoundError(f"The run of {self.model_path} is normalised, but has no vecnormalize.pkl.")
        for package in self.args.get("gym_packages", []):
            importlib.import_module(package)
        algo = algorithm_of(self.model_path)
        return load_without_replay(algo, self.model_path, device, custom_objects=gym_spaces(read_model_data(self.model_path)))

    def load_statistics(self) -> Normalization:
        """What to pass as ``vec_normalize``."""
        if self.statistics is None or self.statistics == Path(NO_STATISTICS):
            return self.statistics
        return load_statistics(self.statistics)

    def robust_copy(self, model_path: Path | None = None) -> "Agent":
        """Where a robust copy goes: in the given file, or else in a run folder or a file beside this one."""
        if model_path is None and self.output == self.model_path.parent:
            folder = self.output.resolve().with_name(f"{self.output.resolve().name}_robust")
            return Agent(folder / self.model_path.name, folder, self.args, self.config)
        return Agent.of_file(with_zip_suffix(model_path or self.model_path.with_stem(f"{self.model_path.stem}_robust")))

    def adopt_robust(self, file: Path, original: "Agent", settings: dict[str, Any]) -> None:
        """
        Move a robust copy here. A run folder gets the original's settings and statistics.

        Whatever can fail comes before the move, and nothing of an earlier copy is touched until after it.
        """
        with ExitStack() as stack:
            if self.args:
                name = self.model_path.stem
                sources = {part: original.output / name / part for part in _SETTINGS_FILES}
                for part, source in (sources | {_STATISTICS_FILE: original.statistics}).items():
                    if source is not None and source.is_file():
                        shutil.copyfile(source, stack.enter_context(atomic_write(self.output / name / part)))
                draft = stack.enter_context(atomic_write(self.output / ROBUSTIFY_FILE))
                draft.write_text(json.dumps({"format": 1, **settings}, indent=1) + "\n", encoding="utf-8")
            file.replace(self.model_path)

    def make_env(
        self, model: Any, env_id: str, env_kwargs: dict[str, Any], n_envs: int, shift: Callable[[Any], Any] | None = None
    ) -> VecEnv:
        """
        The env of an id or a factory, in the user's wrappers and then the run's, up to the run's normalisation.

        ``shift`` goes between the two, unless it is the run's wrappers that make the image.
        """
        make = partial(env_factory(env_id), **env_kwargs)
        env_wrappers, vec_wrappers = load_wrappers(self.wrappers)
        run_wrapper = get_wrapper_class(self.config)
        venv: Any = as_env(make())
        if not isinstance(venv, VecEnv):
            envs = [venv, *(as_env(make()) for _ in range(n_envs - 1))]
            envs = [_wrap(env if is_wrapped(env, Monitor) else Monitor(env), env_wrappers) for env in envs]
            if shift is not None and (self.layout.get("image_keys") or find_image_keys(envs[0].observation_space)):
                envs = [shift(env) for env in envs]
                shift = None
            venv = vectorize([_wrap(env, [run_wrapper]) for env in envs], None if vec_wrappers else model)
        elif env_wrappers or run_wrapper:
            venv.close()
            raise ValueError(f"{env_id} makes a VecEnv, which cannot go in the wrappers of a plain env. Let it make one env.")
        venv = _wrap(complete(venv), [*vec_wrappers, self._run_vec_wrapper(), shift])
        # The shapes alone do not always tell how the zoo stacked. Its normalisation would have to come first, though.
        n_stack = self.config.get("frame_stack")
        if n_stack and self.statistics is None and not is_vecenv_wrapped(venv, VecFrameStack):
            venv = VecFrameStack(venv, n_stack)
        return venv

    def _run_vec_wrapper(self) -> Callable[[Any], Any] | None:
        """Without any native pool, which cannot seed each episode, and changes nothing else."""
        names = self.config.get("vec_env_wrapper") or []
        names = names if isinstance(names, list) else [names]
        return get_wrapper_class({"env_wrapper": [name for name in names if "native_pool" not in str(name)]})


def _wrap(env: Any, wrappers: Iterable[Callable[[Any], Any] | None]) -> Any:
    for wrapper in filter(None, wrappers):
        env = wrapper(env)
    return env
