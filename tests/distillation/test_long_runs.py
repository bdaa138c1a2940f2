"""Budgets, callbacks, logs, interruptions, and the check of the seen return."""

import errno
import os
import signal
import tempfile
import types
from functools import partial

import numpy as np
import pandas as pd
import pytest
from gymnasium.wrappers import TransformReward
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.logger import configure

from sb3_visgen import robustify
from sb3_visgen.distillation import distill, run, seen_check
from sb3_visgen.distillation.seen_check import SeenCheck
from sb3_visgen.evaluation import SplitResult
from tests.support.models import Probe, SideEnv, same_weights

QUICK = dict(augmentation="inversion", batch_size=8, n_states=40, n_eval_episodes=0, progress_bar=False)


@pytest.fixture
def teacher():
    return PPO("CnnPolicy", SideEnv(), policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}}, seed=0)


def at_update(number, action):
    probe = Probe(lambda model: probe.n_calls == number and action())
    return probe


@pytest.mark.parametrize(
    ("name", "error"),
    [("SIGINT", KeyboardInterrupt), ("SIGTERM", SystemExit), ("SIGHUP", SystemExit), (None, ZeroDivisionError)],
)
def test_a_signal_or_an_error_keeps_the_work_and_the_same_call_goes_on(teacher, name, error, tmp_path, request, capfd):
    if name == "SIGHUP":  # Under `nohup` it would be ignored.
        request.addfinalizer(partial(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, lambda *_: None)))
    handler, settings = signal.getsignal(signal.SIGTERM), QUICK | {"save_path": tmp_path / "copy"}
    stopper, seen = at_update(12, lambda: os.kill(os.getpid(), getattr(signal, name)) if name else 1 / 0), []
    with pytest.raises(error):
        robustify(teacher, SideEnv(), 20, callback=stopper, **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["copy.partial"] and signal.getsignal(signal.SIGTERM) == handler
    with pytest.raises(ValueError, match="another augmentation"):
        robustify(teacher, SideEnv(), 20, **settings | {"augmentation": "recolor"})

    class Watcher(Probe):
        def _on_training_start(self):
            assert same_weights(self.model.policy, stopper.model.policy)

    watcher = Watcher(lambda model: seen.append(watcher.locals["n_updates"]))
    robust = robustify(teacher, SideEnv(), 20, callback=watcher, **settings)
    assert seen == list(range(13, 21)) and [path.name for path in tmp_path.iterdir()] == ["copy.zip"]
    assert same_weights(PPO.load(tmp_path / "copy").policy, robust.policy)


def test_ctrl_c_without_a_path_returns_the_copy(teacher):
    stopper = at_update(5, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.warns(UserWarning, match="unfinished"):
        robust = robustify(teacher, SideEnv(), 20, callback=stopper, **QUICK)
    assert stopper.n_calls == 5 and not same_weights(robust.policy, teacher.policy)


@pytest.mark.parametrize("name", ["file/copy.zip", "folder.zip", "broken.zip"])
def test_the_path_is_tested_before_the_work(teacher, name, tmp_path):
    (tmp_path / "file").touch(), (tmp_path / "folder.zip").mkdir(), (tmp_path / "broken.partial").write_text("text")
    with pytest.raises((OSError, ValueError), match=r"Cannot (write|resume from) .*(copy|folder|broken)"):
        robustify(teacher, SideEnv(), 20, callback=(probe := Probe()), save_path=tmp_path / name, **QUICK)
    assert probe.n_calls == 0


def test_a_disk_that_fills_during_the_run_loses_nothing(teacher, tmp_path, monkeypatch):
    def fill_the_disk():
        def fsync(descriptor, real=os.fsync):
            if any((tmp_path / "full").iterdir()):  # A draft is being written there.
                raise OSError(errno.ENOSPC, "No space left on device")
            real(descriptor)

        monkeypatch.setattr(os, "fsync", fsync)

    monkeypatch.setattr(run, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    probe = at_update(1, fill_the_disk)
    with pytest.warns(UserWarning, match="cannot resume"), pytest.raises(OSError, match=r"No space.*finished copy") as raised:
        robustify(teacher, SideEnv(), 4, callback=probe, save_path=tmp_path / "full" / "copy", **QUICK)
    (spare,) = tmp_path.glob("robustify_*/copy.zip")
    assert probe.n_calls == 4 and str(spare) in str(raised.value) and same_weights(PPO.load(spare).policy, probe.model.policy)


def test_an_error_in_the_arguments_leaves_no_checkpoint_in_the_way(teacher, tmp_path):
    with pytest.raises(ValueError, match="input's shape"):
        robustify(teacher, SideEnv(), 4, save_path=tmp_path / "copy", **QUICK | {"augmentation": lambda x: x[0]})
    assert not list(tmp_path.iterdir())


def test_a_callback_can_stop_it_and_the_logger_gets_the_loss(teacher, tmp_path):
    logger = configure(str(tmp_path), ["csv"])
    robustify(teacher, SideEnv(), 500, callback=lambda variables, _: variables["n_updates"] < 200, logger=logger, **QUICK)
    assert len(losses := pd.read_csv(tmp_path / "progress.csv")["robustify/loss"]) == 2 and (losses > 0).all()
    robustify(teacher, SideEnv(), 2, tensorboard_log=str(tmp_path), **QUICK)
    assert b"robustify/loss" in next(tmp_path.glob("robustify_1/events*")).read_bytes()


@pytest.fixture
def now(monkeypatch):
    """A clock that moves only when the test moves it."""
    now = [0.0]
    for module in (distill, run, seen_check):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    return now


def test_a_time_budget_sets_the_number_of_updates(teacher, now):
    robustify(teacher, SideEnv(), time_budget=30, callback=Probe(lambda _: now.__setitem__(0, now[0] + 1)), **QUICK)
    assert 30 <= now[0] <= 31


def test_a_slow_env_leaves_most_of_the_time_after_the_front_end_for_updates(teacher, now):
    ends = []

    def take_a_second(result=None):
        now[0] += 1
        return result

    env, callback = TransformReward(SideEnv(), take_a_second), Probe(lambda _: ends.append(take_a_second(now[0] + 1)))
    robustify(teacher, env, time_budget=100, front_end=True, callback=callback, **QUICK | {"n_states": 30})
    assert 24 <= sum(end > 64 for end in ends) <= 27  # Of the 36 seconds of that stage, 21 would fill the dataset.


@pytest.mark.parametrize(("check_seconds", "n_checks", "least_updates"), [(2, 2, 85), (20, 1, 50)])
def test_a_budget_keeps_room_for_a_second_check_unless_checks_are_slow(
    teacher, now, monkeypatch, check_seconds, n_checks, least_updates
):
    players = []

    def play(model, venv, n_episodes, seed):
        now[0] += check_seconds
        players.append(model)
        return SplitResult([100 if model is teacher else 50] * n_episodes, [1] * n_episodes)

    monkeypatch.setattr(distill, "_play", play)
    callback = Probe(lambda _: now.__setitem__(0, now[0] + 1))
    with pytest.warns(UserWarning, match="fell from 100 to 50"):
        robustify(teacher, SideEnv(), time_budget=100, callback=callback, **QUICK | {"n_eval_episodes": 10})
    assert len(players) == 1 + n_checks and callback.n_calls >= least_updates and now[0] <= 101


@pytest.mark.parametrize(
    ("returns", "n_updates", "kept", "warning"),
    [([99], 10, 10, None), ([80, 99], 11, 11, None), ([80, 90, 70, 85], 13, 11, "fell from 100 to 90")],
)
def test_it_eases_off_while_behind_and_keeps_the_best(teacher, returns, n_updates, kept, warning, monkeypatch, recwarn):
    scores, weights = iter(returns), []

    def play(model, venv, n_episodes, seed):
        return SplitResult([100 if model is teacher else next(scores)] * n_episodes, [1] * n_episodes)

    monkeypatch.setattr(distill, "_play", play)
    callback = Probe(lambda model: weights.append(model.policy.parameters_to_vector()))
    robust = robustify(teacher, SideEnv(), 10, callback=callback, **QUICK | {"n_eval_episodes": 5})
    assert len(weights) == n_updates and np.array_equal(robust.policy.parameters_to_vector(), weights[kept - 1])
    assert len({vector.tobytes() for vector in weights[9:]}) == n_updates - 9
    assert [warning in str(caught.message) for caught in recwarn if "seen return" in str(caught.message)] == [True] * bool(
        warning
    )


def player(noise, stream):
    """Returns that differ much between episodes, and by `noise` between agents."""

    def play(n, seed):
        rngs = [(np.random.default_rng(seed + k), np.random.default_rng([stream, seed + k])) for k in range(n)]
        return SplitResult([shared.uniform(50, 150) + own.normal(0, noise) for shared, own in rngs], [250] * n)

    return play


@pytest.mark.parametrize(("noise", "n_episodes", "conclusive"), [(1, 10, True), (10, 40, True), (90, 40, False)])
def test_the_check_is_paired_and_grows_until_it_can_tell(noise, n_episodes, conclusive):
    check = SeenCheck(player(noise, 0), player(noise, 1), None)
    check.start()
    verdict = check.run(np.inf)
    assert (verdict.n_episodes, verdict.conclusive) == (n_episodes, conclusive)
    reference = stats.ttest_rel(*(player(noise, stream)(n_episodes, 2_000_000).returns for stream in (0, 1)))
    assert (verdict.fall - verdict.margin, verdict.fall + verdict.margin) == pytest.approx(reference.confidence_interval())


def test_it_says_when_the_check_was_too_small(teacher):
    with pytest.warns(UserWarning, match="too small to tell"):
        robustify(teacher, SideEnv(), 1, **QUICK | {"n_eval_episodes": 1})
