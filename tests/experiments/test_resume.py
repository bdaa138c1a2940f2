"""`train` and `sweep` when they are killed, stopped, short of disk space or diverging."""

import json
import multiprocessing
import os
import pickle
import random
import resource
import signal
import time
import zipfile

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch as th
import yaml
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import load_results

from sb3_visgen import DrQv2
from sb3_visgen.cli import main
from sb3_visgen.experiments.report.runs import EvaluatedRun
from sb3_visgen.experiments.runs.agents import Agent
from sb3_visgen.experiments.runs.manifest import Manifest
from sb3_visgen.experiments.training.checkpoint import Checkpoint

pytestmark = pytest.mark.slow
ENV, NAME = "VisGen/CollectContinuous-v0", "VisGen-CollectContinuous-v0"
COMMON = dict(n_timesteps=96, n_envs=2, batch_size=4, learning_rate="lin_1e-3", normalize={"norm_obs": False})
COMMON |= dict(env_kwargs={"image_size": 24, "max_episode_steps": 5}, callback="tests.experiments.test_resume.Spy")
SMALL = {"net_arch": [8], "features_extractor_kwargs": {"backbone": "drqv2", "cnsn": True}}
OFF_POLICY = dict(buffer_size=20_000, learning_starts=8, train_freq=1, policy_kwargs=SMALL)
OFF_POLICY["vec_env_wrapper"] = "stable_baselines3.common.vec_env.VecTransposeImage"
ENTRIES = {
    "ppo": dict(policy="sb3_visgen.policies.VisGenPolicy", n_steps=4, n_epochs=1, policy_kwargs=SMALL),
    "sac": dict(policy="sb3_visgen.policies.VisGenSACPolicy", **OFF_POLICY),
    "drq": dict(policy="CnnPolicy", initial_updates=2, **OFF_POLICY),
    "drqv2": dict(policy="CnnPolicy", exploration_steps=200, **OFF_POLICY),
}


class Spy(BaseCallback):
    """A callback for the configs, which does what the test that is running has put in `hooks`."""

    hooks = {}  # noqa: RUF012

    def _on_training_start(self):
        self.hooks.get("start", id)(self.model)

    def _on_step(self):
        self.hooks.get(self.num_timesteps, id)(self.model)
        return True


@pytest.fixture(autouse=True)
def hooks(monkeypatch):
    monkeypatch.setattr(Spy, "hooks", {})
    return Spy.hooks


def command(folder, algo, *extra, **entry):
    config = folder / f"{algo}_tiny.yml"
    config.write_text(yaml.dump({"default": COMMON | ENTRIES[algo] | entry}))
    options = ["--env", ENV, "-f", folder, "--seed", 3, "--eval-freq", -1, "--verbose", 0, "--resume", *extra]
    return ["train", "-conf", str(config), *map(str, options)]


def run_folder(folder, algo):
    (path,) = (folder / algo).iterdir()
    return path


def info(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        assert archive.testzip() is None
        return json.loads(archive.read("checkpoint.json"))


def terminate(model):
    signal.raise_signal(signal.SIGTERM)


def snapshot(model):
    state = {"parameters": model.get_parameters(), "updates": model._n_updates, "variables": getattr(model, "log_ent_coef", 0)}
    state["statistics"] = vars(model.get_vec_normalize_env().ret_rms)
    if (buffer := getattr(model, "replay_buffer", None)) is not None:
        state["replay"] = [buffer.actions, buffer.rewards, buffer._normalize_obs(buffer.observations[: buffer.pos, 0])]
    for parameters in state["parameters"].values():
        parameters.pop("param_groups", None)
    return pickle.loads(pickle.dumps(state))


@pytest.mark.parametrize("algo", ENTRIES)
def test_sigterm_saves_and_the_run_goes_on_from_there(algo, hooks, tmp_path):
    states, rates = [], []
    hooks[44] = lambda model: (states.append(snapshot(model)), terminate(model))
    with pytest.raises(SystemExit, match="143"):
        main(command(tmp_path, algo))
    run = run_folder(tmp_path, algo)
    assert not (run / f"{NAME}.zip").exists() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert info(run / "checkpoint.zip")["timesteps"] == (40 if algo == "ppo" else 42)

    hooks.clear()
    hooks["start"] = lambda model: states.append(snapshot(model))
    hooks[66] = lambda model: rates.append(model.logger.name_to_value["train/learning_rate"])
    main(command(tmp_path, algo))
    th.testing.assert_close(*states, rtol=0, atol=0)
    assert rates == [pytest.approx(1e-3 * (1 - 64 / 96))]
    model = Agent.find(run_folder(tmp_path, algo)).load()
    assert (model.num_timesteps, model.seed) == (96, 3) and model._n_updates == {"ppo": 12, "drq": 45}.get(algo, 44)
    assert not (run / "checkpoint.zip").exists()
    steps, _ = EvaluatedRun(run, None, None).episodes()
    assert 96 - 20 <= steps[-1] == load_results(run)["l"].sum() <= 100
    with pytest.raises(SystemExit, match=r"^0$"):
        main(command(tmp_path, algo))


def lose_the_simulator(model):
    raise ConnectionError("The simulator is gone.")


def fail_the_update(model):
    model.policy.optimizer.register_step_pre_hook(lambda *_: 1 / 0)


def interrupt(model):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("algo", "fault", "error", "message"),
    [
        ("ppo", lose_the_simulator, SystemExit, "simulator is gone"),
        ("sac", lose_the_simulator, SystemExit, "simulator is gone"),
        ("ppo", fail_the_update, ZeroDivisionError, None),
        ("ppo", interrupt, SystemExit, "130"),
    ],
)
def test_an_exception_saves_the_run_and_gets_through(algo, fault, error, message, hooks, tmp_path, capsys):
    hooks[44] = fault
    with pytest.raises(error, match=message):
        main(command(tmp_path, algo))
    run, step = run_folder(tmp_path, algo), 40 if algo == "ppo" else 42
    assert info(run / "checkpoint.zip")["timesteps"] == step and not (run / f"{NAME}.zip").exists()
    assert f"saved step {step}. To go on" in capsys.readouterr().err
    hooks.clear()
    main(command(tmp_path, algo))
    assert f"from step {step}" in capsys.readouterr().out and Agent.find(run).load().num_timesteps == 96


def test_an_error_in_the_first_update_leaves_no_checkpoint_in_the_way(hooks, tmp_path):
    hooks[6] = lambda model: model.actor.optimizer.register_step_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(command(tmp_path, "sac"))
    assert not list(tmp_path.rglob("checkpoint.zip"))


def test_no_return_reaches_across_the_stop(hooks, tmp_path):
    hooks[6] = terminate
    with pytest.raises(SystemExit):
        main(command(tmp_path, "drqv2"))
    hooks.clear()
    main(command(tmp_path, "drqv2", "--save-replay-buffer"))
    buffer = pickle.loads((run_folder(tmp_path, "drqv2") / "replay_buffer.pkl").read_bytes())
    assert buffer.dones[1].all() and buffer.timeouts[1].any() and buffer.size() == 48


def test_evaluations_and_the_best_model_survive(hooks, tmp_path):
    hooks[44] = terminate
    arguments = command(tmp_path, "ppo", "--eval-freq", 32, "--eval-episodes", 1)
    with pytest.raises(SystemExit):
        main(arguments)
    hooks.clear()
    main(arguments)
    assert np.load(run_folder(tmp_path, "ppo") / "evaluations.npz")["timesteps"].tolist() == [32, 64, 96]


def test_resume_picks_the_right_run_and_refuses_other_settings(hooks, tmp_path, capsys):
    hooks[20] = lambda model: signal.raise_signal(signal.SIGINT)
    with pytest.raises(SystemExit, match="130"):
        main(command(tmp_path, "ppo"))
    checkpoint = run_folder(tmp_path, "ppo") / "checkpoint.zip"
    assert PPO.load(checkpoint).num_timesteps == 16
    with pytest.raises(SystemExit, match=r"another n_epochs \(1\), gamma \(not set\)\."):
        main(command(tmp_path, "ppo", n_epochs=2, gamma=0.5))

    def resume_meanwhile(model):
        with pytest.raises(SystemExit, match="Another process"):
            main(command(tmp_path, "ppo"))

    hooks.clear()
    main(command(tmp_path, "ppo", "--seed", 4))
    assert checkpoint.is_file() and "this is a new run" in capsys.readouterr().out
    hooks[50] = resume_meanwhile
    main(command(tmp_path, "ppo"))
    with pytest.raises(SystemExit, match=r"^0$"):
        main(command(tmp_path, "ppo"))
    assert "finished already" in capsys.readouterr().out and len(list((tmp_path / "ppo").iterdir())) == 2


def test_normalising_before_the_transposition_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="VecNormalize must come after"):
        main(command(tmp_path, "drqv2", vec_env_wrapper=[]))


def poison_the_loss(model):
    if isinstance(model, PPO):
        model.rollout_buffer.rewards[0] = np.nan
    else:
        model.replay_buffer.rewards[:] = np.nan


def poison_the_env(model):
    envs = model.env.unwrapped.envs
    envs[0] = gym.wrappers.TransformReward(envs[0], lambda reward: np.nan)


@pytest.mark.parametrize(
    ("algo", "poison", "step"),
    [
        ("ppo", poison_the_loss, 44),
        ("ppo", poison_the_loss, 96),
        ("sac", poison_the_loss, 44),
        ("drqv2", poison_the_loss, 44),
        ("drqv2", poison_the_env, 44),
    ],
)
def test_nan_stops_with_a_message_and_keeps_the_checkpoint(algo, poison, step, hooks, tmp_path):
    hooks[step] = poison
    arguments = (
        command(tmp_path, algo, "--checkpoint-every", 0, buffer_size=100)
        if algo != "ppo"
        else command(tmp_path, algo, "--checkpoint-every", 0)
    )
    with pytest.raises(SystemExit, match=r"(?i)\bnan\b.*at step \d+.*learning rate"):
        main(arguments)
    run = run_folder(tmp_path, algo)
    assert not (run / f"{NAME}.zip").exists() and step - 8 <= info(run / "checkpoint.zip")["timesteps"] <= step
    hooks.clear()
    main(arguments)
    assert all(weights.isfinite().all() for weights in Agent.find(run).load().policy.parameters())


def test_a_full_disk_costs_neither_the_checkpoint_nor_the_run(hooks, tmp_path):
    limits, seen = resource.getrlimit(resource.RLIMIT_FSIZE), []
    hooks[20] = lambda model: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))

    def make_room(model):
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        run = run_folder(tmp_path, "drqv2")
        seen.extend([DrQv2.load(run / "checkpoint.zip").num_timesteps, list(run.glob(".*draft*"))])

    hooks[30] = make_room
    try:
        with pytest.warns(UserWarning, match="No checkpoint at step 2.*Training goes on"):
            main(command(tmp_path, "drqv2", "--checkpoint-every", 0, n_timesteps=40))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert seen == [18, []] and Agent.find(run_folder(tmp_path, "drqv2")).load().num_timesteps == 40


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def start():
    """Run a command in a process that is forked from one that has done the slow imports (see conftest.py)."""
    context, processes = multiprocessing.get_context("forkserver"), []

    def run(arguments):
        processes.append(context.Process(target=main, args=[arguments]))
        processes[-1].start()
        return processes[-1]

    yield run
    for process in processes:
        process.kill()


def test_twenty_kills(start, hooks, tmp_path):
    arguments = command(tmp_path, "drqv2", "--checkpoint-every", 0, n_timesteps=100_000)
    run = tmp_path / "drqv2" / f"{NAME}_1"
    checkpoint, drafts = run / "checkpoint.zip", lambda: list(run.glob(".checkpoint.*.draft.zip"))
    rng, steps, n_during_a_save = random.Random(0), [0], 0
    for kill in range(20):
        process = start(arguments)
        if kill % 4 != 3:  # Every fourth is killed as it starts up.
            wait_for(lambda: checkpoint.exists() and info(checkpoint)["timesteps"] > steps[-1], process)
        time.sleep(rng.uniform(0, 0.4))
        if kill % 2 == 0:
            wait_for(drafts, process)
        process.kill()
        process.join()
        n_during_a_save += kill % 2 == 0 and bool(drafts())
        steps.append(DrQv2.load(checkpoint).num_timesteps)
        assert len(drafts()) <= 1
        assert steps[-1] == info(checkpoint)["timesteps"] and process.exitcode == -signal.SIGKILL
    assert steps == sorted(steps) and len(set(steps)) > 15 and n_during_a_save >= 3

    sizes = []
    hooks[steps[-1] + 10] = lambda model: (sizes.append(2 * model.replay_buffer.size()), terminate(model))
    with pytest.raises(SystemExit, match="143"):
        main(arguments)
    assert sizes == [steps[-1] + 8] and run_folder(tmp_path, "drqv2") == run


def test_sigterm_to_the_processes_of_the_envs_too(start, tmp_path):
    process = start(command(tmp_path, "ppo", "--vec-env", "subproc", n_timesteps=10**6, n_steps=10**4))
    wait_for(lambda: any(file.stat().st_size > 500 for file in tmp_path.rglob("*monitor.csv")), process)
    os.kill(process.pid, signal.SIGSTOP)
    for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        member.terminate()
    os.kill(process.pid, signal.SIGCONT)
    process.join(60)
    assert process.exitcode != 0 and info(run_folder(tmp_path, "ppo") / "checkpoint.zip")["timesteps"] == 0


def test_a_sweep_hands_sigterm_on_and_then_resumes(start, tmp_path):
    config = command(tmp_path, "ppo", n_timesteps=400, callback=[])[2]
    arguments = ["sweep", "--methods", config, "--envs", ENV, "--seeds", "0", "-f", str(tmp_path / "runs"), "--episodes", "1"]
    arguments += ["--no-analyses", "--eval-args=--no-video"]
    process = start(arguments)
    wait_for(lambda: any("n_updates" in log.read_text() for log in tmp_path.rglob("log.txt")), process)
    process.terminate()
    process.join(60)
    (checkpoint,) = tmp_path.rglob("checkpoint.zip")
    assert process.exitcode == 143 and 0 < info(checkpoint)["timesteps"] < 400
    assert Manifest.read(checkpoint.parents[2]).failure is None
    with pytest.raises(SystemExit, match="other settings"):
        main([*arguments, "-n", "8"])
    main(arguments)
    assert "Resuming" in next(tmp_path.rglob("log.txt")).read_text() and (checkpoint.parent / "generalization.json").is_file()
    assert Agent.find(checkpoint.parent).load()._n_updates == 50


def test_a_checkpoint_restores_the_episode_logs_and_leaves_the_user_s_alone(tmp_path):
    for name in ("0.monitor.csv", "best_monitor.csv"):
        (tmp_path / name).write_text("then")
    (checkpoint := Checkpoint(tmp_path)).save(PPO("MlpPolicy", "CartPole-v1"), [], {})
    for name in ("0.monitor.csv", "best_monitor.csv", "old.monitor.csv"):
        (tmp_path / name).write_text("now")
    checkpoint.restore_monitors()
    logs = {file.name: file.read_text() for file in tmp_path.glob("*.csv")}
    assert logs == {"part1.0.monitor.csv": "then", "best_monitor.csv": "now", "old.monitor.csv": "now"}
