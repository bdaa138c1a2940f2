"""Run the commands, with tiny configs."""

from types import SimpleNamespace

import yaml

from sb3_visgen.cli import main
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.training.configs import shipped_configs

COLLECT = "VisGen/Collect-v0"
TINY = dict(policy="CnnPolicy", n_timesteps=128, n_envs=2, n_steps=32, n_epochs=1)
CONFIGS = {name: yaml.safe_load(path.read_bytes()) for name, path in shipped_configs().items()}


def run(*arguments):
    main(list(map(str, arguments)))


def write_config(path, **entry):
    path.write_text(yaml.dump({"default": TINY | entry}))
    return path


def tiny_settings(name, entry):
    small = ["n_envs:1", "batch_size:2"]
    if name.startswith(("sac", "dqn")):
        return [*small, "buffer_size:8", "learning_starts:2", "train_freq:1"]
    if "drq" not in name:
        return small + ["n_steps:4", "n_epochs:1"][: 1 + ("n_epochs" in entry)]
    policy_kwargs = {**entry.get("policy_kwargs", {}), "net_arch": [8], "trunk_dim": 4}
    small += ["buffer_size:8", "learning_starts:2", f"policy_kwargs:{policy_kwargs}"]
    if name.startswith("reduced"):
        small.append("callback:[]")  # It would compile for a minute.
    return small + ["initial_updates:0"] * ("initial_updates" in entry) + ["soda:{'batch_size':2}"] * ("soda" in entry)


def run_workers_here(monkeypatch, run_command=main):
    """Make a sweep do each job in this process, with `run_command` for its commands."""

    def start(job, gpu):
        failure = None if job.run(run_command) else Manifest.read(job.folder).failure
        return SimpleNamespace(job=job, gpu=gpu, process=SimpleNamespace(poll=lambda: 0), wait=lambda: failure)

    monkeypatch.setattr("sb3_visgen.experiments.sweeps.sweep.Worker", start)
