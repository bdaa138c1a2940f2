"""Find the run that ``--resume`` means, and check that it is the run that the command describes."""

import os
from collections import OrderedDict
from pathlib import Path
from typing import Any

import yaml
from filelock import BaseFileLock, FileLock, Timeout

from sb3_visgen.adapters.model_files import read_model_data
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.settings import as_saved
from sb3_visgen.experiments.training.checkpoint import CHECKPOINT_FILE
from sb3_visgen.experiments.training.hyperparams import parse_yaml_scalars
from sb3_visgen.storage.files import write_text

# Flags that leave the weights alone but decide what else a run saves. They may change until it has finished.
_OUTPUT_FLAGS = ("eval_freq", "eval_episodes", "eval_env_kwargs", "save_freq", "save_replay_buffer")


def lock_run(folder: str | Path) -> BaseFileLock:
    """Take the lock that the process which trains a run holds."""
    lock = FileLock(Path(folder, ".lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FileExistsError(f"Another process is training in {folder}. For a new run, pass --uuid.") from None
    return lock


def find_earlier_run(folder: Path, name: str, args: dict[str, Any], any_seed: bool) -> Agent | None:
    """The latest run with a checkpoint or a final model that has the config, env, seed and parent model of ``args``."""
    saved = {}
    for settings in folder.glob(f"*/{name}/args.yml"):
        place = settings.parents[1]
        files = [file for file in (place / CHECKPOINT_FILE, place / f"{name}.zip") if file.is_file()]
        if not settings.stat().st_size and not files:  # It was killed as it started.
            continue
        run = Agent.find(place)
        parents = [os.path.abspath(source.get("trained_agent", "")) for source in (args, run.args)]
        if (
            (run.env_id, run.method) == (args["env"], Path(args["conf_file"]).stem)
            and (any_seed or run.args["seed"] == args["seed"])
            and (not args["trained_agent"] or parents[0] == parents[1])
        ):
            if files:
                saved[files[-1].stat().st_mtime_ns] = run
            elif not any_seed:  # It may be under way, with nothing saved yet.
                lock_run(place).release()
    return saved[max(saved)] if saved else None


def refuse_changes(run: Agent, then: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := [key for key in now | then if now.get(key) != then.get(key)]:
        advice = "Restore that, or leave out --resume to start a new run."
        if run.model_path.is_file():
            advice += f" To train this model further, pass -i {run.model_path}"
        raise ValueError(f"{run.output} was trained with another {', '.join(changed)}. {advice}")


def _described(args: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    settings = config | {f"--{name.replace('_', '-')}": args.get(name) for name in _OUTPUT_FLAGS}
    settings["env_kwargs"] = args.get("env_kwargs") or config.get("env_kwargs") or None
    return parse_yaml_scalars(settings | ({"n_timesteps": args["n_timesteps"]} if args["n_timesteps"] > 0 else {}))


def check_finished(run: Agent, args: dict[str, Any], config: dict[str, Any]) -> None:
    """Raise unless a finished run is whole, and is what this command line and config would make."""
    try:
        read_model_data(run.model_path)
    except ValueError as error:
        raise ValueError(f"{error}. Move it away to train the run again.") from error
    refuse_changes(run, _described(run.args, run.config), _described(as_saved(args), as_saved(config)))


def record_flags(run: Agent, args: dict[str, Any]) -> None:
    """Note the flags with which a run goes on."""
    flags = {name: args[name] for name in _OUTPUT_FLAGS}
    if any(run.args.get(name) != value for name, value in as_saved(flags).items()):
        write_text(run.output / run.model_path.stem / "args.yml", yaml.dump(OrderedDict(run.args | flags)))
