"""Find the run that ``--resume`` means, and check that it is the run that the command describes."""

import os
from collections import OrderedDict
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import yaml

from sb3_visgen.adapters.model_files import check_whole
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.manifest import manifests_in
from sb3_visgen.experiments.runs.settings import as_saved
from sb3_visgen.experiments.training.hyperparams import parse_yaml_scalars
from sb3_visgen.migrations.training_runs import upgrade_settings
from sb3_visgen.storage.files import sole_writer, write_text
from sb3_visgen.storage.settings import changed_settings, check_same_settings

# Flags that leave the weights alone but decide what else a run saves. They may change until it has finished.
_OUTPUT_FLAGS = ("eval_freq", "eval_episodes", "eval_env_kwargs", "save_freq", "save_replay_buffer")


def sole_trainer(folder: Path) -> AbstractContextManager[None]:
    return sole_writer(folder, advice="For a new run, pass --uuid.")


def _is_run_of(run: Agent, args: dict[str, Any], any_seed: bool) -> bool:
    if run.env_id != args["env"] or run.method != Path(args["conf_file"]).stem:
        return False
    if not any_seed and run.args["seed"] != args["seed"]:
        return False
    parent = args["trained_agent"]
    return not parent or os.path.abspath(parent) == os.path.abspath(run.args.get("trained_agent", ""))


def find_run_to_resume(log_folder: Path, env_name: str, args: dict[str, Any], any_seed: bool) -> Agent | None:
    """The latest run with a checkpoint or a final model that has the config, env, seed and parent model of ``args``."""
    runs_by_time = {}
    for manifest in manifests_in(log_folder):
        if manifest.env_name != env_name or not manifest.has_settings:
            continue
        saved = manifest.model if manifest.is_finished else manifest.checkpoint
        if not saved.is_file() and not (manifest.settings_folder / "args.yml").stat().st_size:
            continue  # It was killed as it started.
        run = Agent.find(manifest.folder)
        if not _is_run_of(run, args, any_seed):
            continue
        if saved.is_file():
            runs_by_time[saved.stat().st_mtime_ns] = run
        elif not any_seed:
            with sole_trainer(manifest.folder):  # This raises if it is under way, with nothing saved yet.
                pass
    return runs_by_time[max(runs_by_time)] if runs_by_time else None


def _settings_of(args: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    settings = config | {f"--{name.replace('_', '-')}": args.get(name) for name in _OUTPUT_FLAGS}
    settings["env_kwargs"] = args.get("env_kwargs") or config.get("env_kwargs") or None
    if args["n_timesteps"] > 0:
        settings["n_timesteps"] = args["n_timesteps"]
    return parse_yaml_scalars(settings)


def check_finished(run: Agent, args: dict[str, Any], config: dict[str, Any]) -> None:
    """Raise unless a finished run is whole, and is what this command line and config would make."""
    check_whole(run.model_path, "Move it away to train the run again.")
    advice = f"Restore that, or leave out --resume to start a new run. To train this model further, pass -i {run.model_path}"
    stored, given = _settings_of(run.args, run.config), _settings_of(as_saved(args), as_saved(config))
    check_same_settings(run.output, upgrade_settings(stored, given), given, advice)


def record_flags(run: Agent, args: dict[str, Any]) -> None:
    """Note the flags with which a run goes on."""
    flags = {name: args[name] for name in _OUTPUT_FLAGS}
    if changed_settings(run.args, run.args | as_saved(flags)):
        write_text(run.output / run.model_path.stem / "args.yml", yaml.dump(OrderedDict(run.args | flags)))
