"""rl-zoo's experiment manager, with checked configs and runs that survive being stopped."""

import sys
import warnings
from collections import OrderedDict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pprint import pprint
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import rl_zoo3.train
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.runs.progress import TrainingProgress
from sb3_visgen.experiments.training.checkpoint import Checkpoint
from sb3_visgen.experiments.training.config_objects import resolve_classes, two_ended_schedules
from sb3_visgen.experiments.training.configs import find_entry
from sb3_visgen.experiments.training.final_files import FinalFiles
from sb3_visgen.experiments.training.guard import CheckpointGuard
from sb3_visgen.experiments.training.hyperparams import empty_values, validate_entry, validate_env_kwargs
from sb3_visgen.experiments.training.resuming import check_finished, find_run_to_resume, record_flags, sole_trainer
from sb3_visgen.experiments.training.zoo import ALGOS, run_script
from sb3_visgen.patching import patch
from sb3_visgen.storage.settings import settings_as_text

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
        self._saved: dict[str, Any] = {}
        self._resumed = None
        if resume:
            self._resumed = find_run_to_resume(Path(self.log_path), self.env_name, vars(self.args), any_seed)
            if self._resumed is None:
                print(f"{self.log_path} has no checkpoint of this config, env and seed, so this is a new run.")
        if self._resumed is not None:
            self.save_path = str(self._resumed.output)
            self.params_path = f"{self.save_path}/{self.env_name}"
            self.continue_training = True
        self._checkpoint = Checkpoint(self.save_path)

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", _STOCK_REPLAY_WARNING)
                return super().setup_experiment()
        except (TypeError, AttributeError, AssertionError) as error:
            if "keyword argument" in str(error):
                raise ValueError(f"Unknown setting in {self.config}: {error}") from error
            names = ", ".join(f"`{name}`" for name in empty_values(self._saved))
            if names and "None" in str(error):
                raise ValueError(f"In {self.config}, {names} has no value, which may be why: {error}") from error
            raise
        except (UserWarning, MemoryError) as error:
            if not str(error).startswith((_STOCK_REPLAY_WARNING, "Unable to allocate")):
                raise
            raise MemoryError(
                f"{error}. Lower `buffer_size` (on-policy, `n_steps`), or set "
                "`replay_buffer_class: sb3_visgen.FrameStackReplayBuffer`."
            ) from error

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """As the zoo does, but checked, and with the config's `env_kwargs` kept beside the command's, for evaluation too."""
        env_id = self.env_name.gym_id
        key, entry = find_entry(Path(self.config), env_id, "atari" if self._is_atari else "default")
        if entry is None:
            raise ValueError(f"{self.config} has no entry for {env_id}, and no `{key}`.")
        print(f"Using the `{key}` hyperparameters of {self.config}")
        if self.storage and self.study_name and self.trial_id:
            entry |= self.load_trial(self.storage, self.study_name, self.trial_id)
        budget = {"n_timesteps": self.n_timesteps} if self.n_timesteps > 0 else {}
        entry = validate_entry(budget | entry | (self.custom_hyperparams or {}), ALGOS[self.algo], env_id, self.config)
        self._saved = OrderedDict(sorted(entry.items()))
        pprint(self._saved)
        entry |= budget
        from_command = validate_env_kwargs(self.env_kwargs, env_id, "--env-kwargs")
        self.env_kwargs = {**(entry.pop("env_kwargs", None) or {}), **from_command}
        self.eval_env_kwargs = {**self.env_kwargs, **(self._eval_env_kwargs_args or {})}
        self.args.env_kwargs = self.env_kwargs or None  # What `enjoy` reads
        self._settings = settings_as_text(entry | {"env_kwargs": self.env_kwargs})  # Now, as the zoo changes the entry.
        return entry, self._saved

    def create_log_folder(self) -> None:
        if self._resumed is not None and self._resumed.model_path.is_file():
            check_finished(self._resumed, vars(self.args), dict(self._saved))
            print(f"{self.save_path} is finished already.")
            sys.exit(0)
        super().create_log_folder()
        folder = Path(self.save_path)
        self._cleanup.enter_context(sole_trainer(folder))
        if self._resumed is None:
            with Manifest.editing(folder) as manifest:
                manifest.env_name = str(self.env_name)
            return
        timesteps = self._checkpoint.read_timesteps(self._settings)
        record_flags(self._resumed, vars(self.args))
        print(f"Resuming {self.save_path} from step {timesteps:,}")
        self._checkpoint.restore_monitors()
        # The run's own seed would repeat its first episodes and noise.
        self.seed = int(np.random.default_rng([self._resumed.args["seed"], timesteps]).integers(2**31))

    def learn(self, model: BaseAlgorithm) -> None:
        files = FinalFiles(model, Path(self.save_path), str(self.env_name), self.save_replay_buffer)
        self._cleanup.callback(files.release_room)
        files.reserve_room(has_trained=self._resumed is not None)
        save = partial(self._checkpoint.save, model, self.callbacks, self._settings)

        def save_last() -> None:
            with files.last_chance():
                save()

        guard = CheckpointGuard(save, save_last, self._checkpoint_every)
        self.callbacks += [guard, TrainingProgress(Path(self.save_path))]
        self._cleanup.enter_context(guard.catching_signals())

        def learn(total_timesteps: int, **kwargs: Any) -> None:
            done = 0 if self._resumed is None else model.num_timesteps
            with guard.around_learn():
                model.learn(total_timesteps - done, reset_num_timesteps=self._resumed is None, **kwargs)
            # Here, as the zoo closes the env before it saves, and an env that fails to close would cost the model.
            files.save()
            self._checkpoint.remove()

        # A stand-in, as an attribute of the model itself would be saved with it.
        super().learn(cast(BaseAlgorithm, SimpleNamespace(learn=learn, env=model.env, policy=model.policy)))

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """:meth:`learn` has saved it."""
        print(f"Saved to {self.save_path}")

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        schedules = two_ended_schedules(hyperparams)
        rest = {key: value for key, value in hyperparams.items() if key not in schedules}
        rest["monitor_kwargs"] = rest.get("monitor_kwargs") or {}  # The zoo cannot take an empty one.
        try:
            processed, *others = super()._preprocess_hyperparams(resolve_classes(rest))
            return processed | schedules, *others
        except (NameError, SyntaxError, AttributeError) as error:
            raise ValueError(f"Cannot read a name or an expression in {self.config}: {error}") from error

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        if self._resumed is None:
            return super()._load_pretrained_agent(hyperparams, env)
        unsaved = {key: value for key, value in hyperparams.items() if key == "cuda_graph"}
        options = {"seed": self.seed, "tensorboard_log": self.tensorboard_log, "verbose": self.verbose, **unsaved}
        model = ALGOS[self.algo].load(self._checkpoint.path, env, self.device, **options)
        model.seed = self._resumed.args["seed"]
        self._checkpoint.restore(model, self.callbacks)
        return model

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        if self._resumed is None:
            super()._save_config(saved_hyperparams)


def train(argv: list[str], **options: Any) -> None:
    """Run the zoo's ``train`` with a :class:`Manager` that has these options. The script offers no hook for that."""
    with ExitStack() as cleanup, patch(rl_zoo3.train, "ExperimentManager", partial(Manager, cleanup=cleanup, **options)):
        run_script("train", argv)
