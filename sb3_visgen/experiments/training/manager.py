"""rl-zoo's experiment manager, with checked configs and runs that survive being stopped."""

import sys
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from filelock import FileLock, Timeout
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.common.checks import stable_repr
from sb3_visgen.common.files import atomic_write
from sb3_visgen.common.model_files import save_model
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from sb3_visgen.experiments.training.guard import CheckpointGuard
from sb3_visgen.experiments.training.hyperparams import resolve_classes, validate_entry
from sb3_visgen.experiments.training.zoo import ALGOS

_STOCK_REPLAY_WARNING = "This system does not have apparently enough memory"


class Manager(ExperimentManager):
    """
    :param cleanup: Holds the run's lock and signal handlers until the command ends
    :param checkpoint_every: Seconds between checkpoints
    :param resume: Go on with the latest run of this config, env and seed, if there is one
    :param any_seed: Whether the seed was drawn, not given
    """

    def __init__(
        self, *args: Any, cleanup: ExitStack, checkpoint_every: float, resume: bool, any_seed: bool, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if resume and self.optimize_hyperparameters:
            raise ValueError("--resume is for single runs. To go on with a study, pass its --storage and --study-name.")
        self._cleanup = cleanup
        self._checkpoint_every = checkpoint_every
        self._earlier = self._find_earlier_run(any_seed) if resume else None
        if self._earlier is not None:
            if self._earlier.model_path.is_file():
                print(f"{self._earlier.output} is finished already.")
                sys.exit(0)
            self.save_path = str(self._earlier.output)
            self.params_path = f"{self.save_path}/{self.env_name}"
            self.continue_training = True
        self._checkpoint = Checkpoint(self.save_path)

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", _STOCK_REPLAY_WARNING)
                return super().setup_experiment()
        except TypeError as error:
            if "keyword argument" not in str(error):
                raise
            raise ValueError(f"Unknown setting in {self.config}: {error}") from error
        except (UserWarning, MemoryError) as error:
            if not str(error).startswith((_STOCK_REPLAY_WARNING, "Unable to allocate")):
                raise
            remedy = (
                "Lower `buffer_size` (on-policy, `n_steps`), or set `replay_buffer_class: sb3_visgen.FrameStackReplayBuffer`"
            )
            raise MemoryError(f"{error}. {remedy}.") from error

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        # The zoo would drop the config's `env_kwargs` if the command has any, and would evaluate without them.
        from_command, self.env_kwargs = self.env_kwargs, {}
        entry, saved = super().read_hyperparameters()
        budget = {"n_timesteps": self.n_timesteps} if self.n_timesteps > 0 else {}
        saved.update(validate_entry(budget | entry, ALGOS[self.algo], self.config))
        entry = dict(saved) | budget
        self.env_kwargs = {**(entry.pop("env_kwargs", None) or {}), **from_command}
        self.eval_env_kwargs = {**self.env_kwargs, **(self._eval_env_kwargs_args or {})}
        self.args.env_kwargs = self.env_kwargs or None  # What `enjoy` reads
        self._settings = {key: stable_repr(value) for key, value in {**entry, "env_kwargs": self.env_kwargs}.items()}
        return entry, saved

    def create_log_folder(self) -> None:
        super().create_log_folder()
        try:
            self._cleanup.enter_context(FileLock(Path(self.save_path, ".lock"), timeout=0))
        except Timeout:
            raise FileExistsError(f"Another process is training in {self.save_path}. For a new run, pass --uuid.") from None
        if self._earlier is not None:
            info = self._checkpoint.info()
            if changed := [
                key for key in self._settings | info["settings"] if self._settings.get(key) != info["settings"].get(key)
            ]:
                raise ValueError(
                    f"{self.save_path} was trained with another {', '.join(changed)}. Restore that, or leave out --resume."
                )
            print(f"Resuming {self.save_path} from step {info['timesteps']:,}")
            self._checkpoint.restore_monitors()
            # The run's own seed would repeat its first episodes and noise.
            self.seed = int(np.random.default_rng([self._earlier.args["seed"], info["timesteps"]]).integers(2**31))

    def learn(self, model: BaseAlgorithm) -> None:
        guard = CheckpointGuard(partial(self._checkpoint.save, model, self.callbacks, self._settings), self._checkpoint_every)
        self.callbacks.append(guard)
        self._cleanup.enter_context(guard.catching_signals())

        def learn(total_timesteps: int, **kwargs: Any) -> None:
            done = 0 if self._earlier is None else model.num_timesteps
            with guard.around_learn():
                model.learn(total_timesteps - done, reset_num_timesteps=self._earlier is None, **kwargs)

        # A stand-in, as an attribute of the model itself would be saved with it.
        super().learn(cast(BaseAlgorithm, SimpleNamespace(learn=learn, env=model.env, policy=model.policy)))

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """As the zoo does, but whole files only, and the model last: its presence marks the run as finished."""
        print(f"Saving to {self.save_path}")
        if self.save_replay_buffer and isinstance(model, OffPolicyAlgorithm):
            with atomic_write(Path(self.save_path, "replay_buffer.pkl")) as draft:
                model.save_replay_buffer(draft)
        if (statistics := model.get_vec_normalize_env()) is not None:
            with atomic_write(Path(self.params_path, "vecnormalize.pkl")) as draft:
                statistics.save(str(draft))
        save_model(model, Path(self.save_path, f"{self.env_name}.zip"))
        self._checkpoint.remove()

    def _find_earlier_run(self, any_seed: bool) -> Agent | None:
        files = [*Path(self.log_path).glob(f"*/{CHECKPOINT_FILE}"), *Path(self.log_path).glob(f"*/{self.env_name}.zip")]
        for file in sorted(files, key=lambda file: file.stat().st_mtime_ns, reverse=True):
            run = Agent.find(file.parent)
            is_same = (run.env_id, run.method) == (self.env_name.gym_id, Path(self.config).stem)
            if is_same and (any_seed or run.args["seed"] == self.seed):
                return run
        print(f"{self.log_path} has no checkpoint of this config, env and seed, so this is a new run.")
        return None

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        try:
            return super()._preprocess_hyperparams(resolve_classes(hyperparams))
        except (NameError, SyntaxError, AttributeError) as error:
            raise ValueError(f"Cannot read a name or an expression in {self.config}: {error}") from error

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        if self._earlier is None:
            return super()._load_pretrained_agent(hyperparams, env)
        unsaved = {key: value for key, value in hyperparams.items() if key == "cuda_graph"}
        options = {"seed": self.seed, "tensorboard_log": self.tensorboard_log, "verbose": self.verbose, **unsaved}
        model = ALGOS[self.algo].load(self._checkpoint.path, env, self.device, **options)
        model.seed = self._earlier.args["seed"]
        self._checkpoint.restore(model, self.callbacks)
        return model

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        if self._earlier is None:
            super()._save_config(saved_hyperparams)
