"""`train` beside earlier runs, and in places where it cannot save."""

import errno
import multiprocessing
import os
import pty
import resource
import signal
import sys
import tempfile

import pytest
import yaml
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_visgen.experiments.runs.agents import Agent
from tests.support.commands import run, write_config

pytestmark = pytest.mark.slow
ENTRY = dict(policy="MlpPolicy", n_timesteps=16, n_steps=4, batch_size=8, gamma=0.9, normalize={"norm_obs": False})


class Spy(BaseCallback):
    """Does what a test has put in `hook`, after the first rollout's last step."""

    hook = staticmethod(lambda: None)

    def _on_step(self):
        if self.num_timesteps == 8:
            self.hook()
        return True


def train(folder, *arguments, **entry):
    config = write_config(folder / "ppo_mine.yml", **ENTRY | {"callback": f"{__name__}.Spy"} | entry)
    run("train", "-conf", config, "-f", folder, "--seed", 0, "--eval-freq", -1, *arguments)


def test_brackets_in_a_folder_s_name_hide_no_earlier_run(tmp_path, capsys):
    (folder := tmp_path / "logs [v2]").mkdir()
    for seed in (0, 1):
        train(folder, "--seed", seed, "--tensorboard-log", folder / "board")
    assert [Agent.find(path).load().seed for path in sorted((folder / "ppo").iterdir())] == [0, 1]
    assert sorted(path.name for path in (folder / "board" / "CartPole-v1").iterdir()) == ["PPO_1", "PPO_2"]
    run("enjoy", "--algo", "ppo", "--env", "CartPole-v1", "-f", folder, "--no-render", "-n", 1)
    assert "Loading latest experiment, id=2" in capsys.readouterr().out


def test_a_finished_run_does_not_pass_for_one_with_other_settings(tmp_path):
    train(tmp_path)
    for arguments, entry, name in [
        (["-n", 32], {}, "n_timesteps"),
        ([], {"n_timesteps": 32}, "n_timesteps"),
        ([], {"learning_rate": 0.1}, "learning_rate"),
        (["-params", "n_epochs:2"], {}, "n_epochs"),
        (["--env-kwargs", "sutton_barto_reward:True"], {}, "env_kwargs"),
        (["--eval-freq", 8], {}, "--eval-freq"),
        (["--save-replay-buffer"], {}, "--save-replay-buffer"),
    ]:
        with pytest.raises(SystemExit, match=rf"other settings: another {name} \([^()]*\)\."):
            train(tmp_path, "--resume", *arguments, **entry)
    with pytest.raises(SystemExit, match=r"^0$"):
        train(tmp_path, "--resume", "-n", 16, "--device", "cpu", gamma="9e-1")
    (model,) = tmp_path.glob("ppo/*/*.zip")
    train(tmp_path, "--resume", "-i", model)  # Fine-tuning is another run.
    _, tuned = sorted(tmp_path.glob("ppo/*/*.zip"))
    tuned.write_bytes(tuned.read_bytes()[:-100])
    with pytest.raises(SystemExit, match=r"_2/CartPole-v1\.zip is not a whole"):
        train(tmp_path, "--resume", "-i", model)


def test_a_run_is_finished_with_the_flags_that_it_was_resumed_with(tmp_path, monkeypatch):
    with monkeypatch.context() as stopping, pytest.raises(SystemExit, match="143"):
        stopping.setattr(Spy, "hook", staticmethod(lambda: signal.raise_signal(signal.SIGTERM)))
        train(tmp_path)
    train(tmp_path, "--resume", "--seed", -1, "--eval-freq", 100)
    with pytest.raises(SystemExit, match=r"^0$"):
        train(tmp_path, "--resume", "--eval-freq", 100)


def test_resume_does_not_double_a_run_that_has_no_checkpoint_yet(tmp_path, monkeypatch):
    def resume_meanwhile():
        monkeypatch.undo()
        with pytest.raises(SystemExit, match="Another process"):
            train(tmp_path, "--resume")

    monkeypatch.setattr(Spy, "hook", staticmethod(resume_meanwhile))
    train(tmp_path, "--resume")
    assert len(list((tmp_path / "ppo").iterdir())) == 1


def test_no_room_for_the_model_is_found_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(Spy, "hook", staticmethod(lambda: pytest.fail("It trained.")))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(SystemExit, match=r"Cannot write .*CartPole-v1\.zip"):
            train(tmp_path, policy_kwargs={"net_arch": [400, 400]})  # It fits until the optimizer has a state.
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def fill_the_disk(monkeypatch, folder, lost_bytes=0):
    """From the first rollout on, the folder may hold no more than it does then, less ``lost_bytes``."""

    def used():
        return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())

    def fill():
        room, fsync = used() - lost_bytes, os.fsync

        def fsync_within_room(descriptor):
            if any(folder.rglob("*.draft.*")) and used() > room:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", fsync_within_room)

    monkeypatch.setattr(Spy, "hook", staticmethod(fill))


def test_a_disk_that_fills_during_training_still_has_room_for_the_model(tmp_path, monkeypatch):
    fill_the_disk(monkeypatch, tmp_path)
    train(tmp_path)
    (folder,) = (tmp_path / "ppo").iterdir()
    assert Agent.find(folder).load().num_timesteps == 16 and not list(folder.glob(".reserved*"))


def test_a_model_that_does_not_fit_goes_to_the_temporary_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(spare := tmp_path_factory.mktemp("temporary")))
    fill_the_disk(monkeypatch, tmp_path, lost_bytes=10**9)
    with pytest.raises(SystemExit, match=r"No space.*The model is in") as raised:
        train(tmp_path)
    (model,) = spare.glob("train_*/CartPole-v1.zip")
    assert str(model) in str(raised.value) and Agent.find(model).load().num_timesteps == 16
    assert model.with_name("vecnormalize.pkl").is_file()


def test_a_replay_buffer_that_does_not_fit_does_not_cost_the_model(tmp_path, monkeypatch):
    fill_the_disk(monkeypatch, tmp_path)
    entry = dict(policy="MlpPolicy", n_timesteps=16, buffer_size=100_000, callback=f"{__name__}.Spy")
    (config := tmp_path / "dqn_mine.yml").write_text(yaml.dump({"default": entry}))
    with pytest.raises(SystemExit, match="its replay buffer cannot be saved"):
        run("train", "-conf", config, "-f", tmp_path, "--eval-freq", -1, "--save-replay-buffer")
    assert Agent.find(tmp_path / "dqn" / "CartPole-v1_1").load().num_timesteps == 16


def test_an_env_that_fails_to_close_does_not_cost_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(Spy, "hook", staticmethod(lambda: monkeypatch.setattr(DummyVecEnv, "close", lambda self: 1 / 0)))
    with pytest.raises(ZeroDivisionError):
        train(tmp_path)
    assert Agent.find(tmp_path / "ppo" / "CartPole-v1_1").load().num_timesteps == 16


def train_on_a_terminal_that_closes(folder):
    terminal, screen = pty.openpty()
    for descriptor in (1, 2):
        os.dup2(screen, descriptor)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    sys.stdout, sys.stderr = (os.fdopen(descriptor, "w", buffering=1) for descriptor in (1, 2))
    Spy.hook = staticmethod(lambda: (os.close(terminal), signal.raise_signal(signal.SIGHUP)))
    train(folder)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_closed_terminal_saves_the_run(tmp_path):
    process = multiprocessing.get_context("fork").Process(target=train_on_a_terminal_that_closes, args=[tmp_path])
    process.start()
    process.join()
    assert process.exitcode == 129 and len(list(tmp_path.glob("ppo/*/checkpoint.zip"))) == 1
