"""Budgets, callbacks, logs, interruptions, and the check of the seen return."""

import errno
import os
import pickle
import re
import shutil
import signal
import tempfile
import types
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit, TransformReward
from sb3_contrib import MaskablePPO
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.logger import configure

from sb3_visgen import robustify
from sb3_visgen.distillation import distill, env_frames, monitor
from sb3_visgen.evaluation import SplitResult
from sb3_visgen.robust import schedule, seen_check, trainer
from sb3_visgen.robust.seen_check import SeenCheck
from tests.support.models import NoiseEnv, Probe, SideEnv, same_weights

QUICK = dict(front_end=False, augmentation="inversion", batch_size=8, n_states=40, n_eval_episodes=0, progress_bar=False)


@pytest.fixture
def teacher():
    return PPO("CnnPolicy", SideEnv(), policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}}, seed=0)


@pytest.fixture(autouse=True)
def temporary_folder(tmp_path_factory, monkeypatch):
    """Where work goes that has no other place."""
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    return folder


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


@pytest.mark.parametrize(
    ("name", "error"), [("SIGINT", KeyboardInterrupt), ("SIGTERM", SystemExit), (None, ZeroDivisionError)]
)
def test_without_a_path_the_exception_gets_through_and_a_message_says_how_to_go_on(teacher, name, error, capsys):
    stopper = at_update(5, lambda: signal.raise_signal(getattr(signal, name)) if name else 1 / 0)
    with pytest.raises(error):
        robustify(teacher, SideEnv(), 20, callback=stopper, **QUICK)
    (path,) = re.findall(r"save_path='(.*)'", capsys.readouterr().err)
    robustify(teacher, SideEnv(), 20, callback=(probe := Probe()), save_path=path, **QUICK)
    assert probe.n_calls == 15


class FailingEnv(SideEnv):
    """It fails at a step, or else when it is closed."""

    n_steps, last_step = 0, None

    def step(self, action):
        self.n_steps += 1
        if self.n_steps == self.last_step:
            raise ConnectionError("The simulator is gone.")
        return super().step(action)

    def close(self):
        if self.last_step is None:
            raise ConnectionError("The simulator is gone.")


@pytest.mark.parametrize(("last_step", "n_updates_left"), [(9, 4), (None, 0)])
def test_an_env_that_fails_before_or_after_the_updates_costs_no_work(
    teacher, last_step, n_updates_left, tmp_path, monkeypatch
):
    settings = QUICK | {"save_path": tmp_path / "copy"}
    monkeypatch.setattr(FailingEnv, "last_step", last_step)
    with pytest.raises(ConnectionError):
        robustify(teacher, FailingEnv, 4, **settings)
    n_kept = pickle.loads((tmp_path / "copy.partial").read_bytes())["dataset"]["size"]
    monkeypatch.setattr(FailingEnv, "last_step", 0)
    robustify(teacher, env := FailingEnv(), 4, callback=(probe := Probe()), **settings)
    assert n_kept >= 7 and env.n_steps == 40 - n_kept and probe.n_calls == n_updates_left


@pytest.mark.parametrize("front_end", [False, True])
@pytest.mark.parametrize(("budget", "n_updates"), [(40, 40), (5, 9)])
def test_a_run_that_goes_on_with_another_budget_makes_that_many_updates_in_all(
    teacher, budget, n_updates, front_end, tmp_path
):
    settings = QUICK | {"save_path": tmp_path / "copy", "front_end": front_end, "batch_size": 2}
    with pytest.raises(ZeroDivisionError):
        robustify(teacher, SideEnv(), 10, callback=at_update(9, lambda: 1 / 0), **settings)
    robustify(teacher, SideEnv(), budget, callback=(probe := Probe()), **settings)
    assert 9 + probe.n_calls == n_updates


class TiltedEnv(SideEnv):
    def __init__(self, tilt=0, side=None):
        super().__init__()
        self.tilt, self.side = tilt, side


@pytest.mark.parametrize(
    "make",
    [
        TiltedEnv,
        lambda value: gym.make(EnvSpec("Side-v0", lambda tilt: SideEnv()), tilt=value),
        lambda value: partial(lambda tilt: SideEnv(), tilt=value),
        lambda value: TimeLimit(SideEnv(), value),
    ],
    ids=["attribute", "gym.make", "partial", "wrapper"],
)
def test_a_checkpoint_is_refused_for_an_env_with_other_arguments(teacher, make, tmp_path):
    settings, env = QUICK | {"save_path": tmp_path / "copy"}, make(3)
    with pytest.raises(ZeroDivisionError):
        robustify(teacher, env, 4, callback=at_update(2, lambda: 1 / 0), **settings)
    with pytest.raises(ValueError, match=r"another set of env arguments .*: 3"):
        robustify(teacher, make(4), 4, **settings)
    robustify(teacher, env, 4, callback=(probe := Probe()), **settings)
    assert probe.n_calls == 2


@pytest.mark.parametrize("algo", [PPO, MaskablePPO])
def test_the_labels_of_the_first_format_keep_their_meaning(algo, tmp_path):
    env, file = NoiseEnv(action_space=spaces.Box(-2, 6, (2,)) if algo is PPO else None), tmp_path / "copy.partial"
    model, losses = algo("MlpPolicy", env, policy_kwargs={"net_arch": []}, seed=0), []
    settings = QUICK | dict(save_path=tmp_path / "copy", augmentation=None, learning_rate=0, bfloat16=False)
    with pytest.raises(ZeroDivisionError):
        robustify(model, env, 8, callback=at_update(4, lambda: 1 / 0), **settings)
    content = pickle.loads(file.read_bytes()) | {"format": 1}
    labels = content["dataset"]["tables"][-1]
    if algo is PPO:
        labels["action"] = (labels["action"] - 2) / 4
    else:
        del labels["action_masks"]
    file.write_bytes(pickle.dumps(content))
    robustify(model, env, 8, callback=lambda variables, _: not losses.append(variables["loss"]), **settings)
    assert len(losses) == 4 and max(losses) < 1e-4


def robustify_as_stored(folder, callback):
    """The call that was stopped after 4 of its 8 updates to write ``fixtures/robustify_v2``."""
    env = NoiseEnv(spaces.Box(0, 255, (2, 16, 16), np.uint8), spaces.Box(-2, 6, (2,)))
    model = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []}, device="cpu")
    model.policy.load_from_vector((np.arange(len(model.policy.parameters_to_vector())) % 7 - 3) / 64)
    settings = QUICK | dict(augmentation=None, learning_rate=0, n_states=10, bfloat16=False)
    robustify(model, env, 8, callback=callback, save_path=folder / "robustify", **settings)


def test_a_stored_checkpoint_of_the_second_format_resumes_with_its_labels(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "robustify_v2" / "robustify.partial", tmp_path)
    losses = []
    robustify_as_stored(tmp_path, lambda variables, _: not losses.append(variables["loss"]))
    assert len(losses) == 4 and max(losses) < 1e-4


def test_a_path_takes_one_run_at_a_time_and_replaces_only_a_copy(teacher, tmp_path):
    def run_another():
        with pytest.raises(FileExistsError, match="Another process"):
            robustify(teacher, SideEnv(), 1, save_path=tmp_path / "copy", **QUICK)

    for _ in range(2):
        robustify(teacher, SideEnv(), 1, callback=at_update(1, run_another), save_path=tmp_path / "copy", **QUICK)
    teacher.save(tmp_path / "teacher")
    with pytest.raises(FileExistsError, match="no robust copy"):
        robustify(teacher, SideEnv(), 1, save_path=tmp_path / "teacher", **QUICK)
    assert same_weights(PPO.load(tmp_path / "teacher").policy, teacher.policy)


@pytest.mark.parametrize("name", ["file/copy.zip", "folder.zip", "broken.zip"])
def test_the_path_is_tested_before_the_work(teacher, name, tmp_path):
    (tmp_path / "file").touch(), (tmp_path / "folder.zip").mkdir(), (tmp_path / "broken.partial").write_text("text")
    with pytest.raises((OSError, ValueError), match=r"Cannot (write|resume from) .*(copy|folder|broken)"):
        robustify(teacher, SideEnv(), 20, callback=(probe := Probe()), save_path=tmp_path / name, **QUICK)
    assert probe.n_calls == 0


def test_a_disk_that_fills_during_the_run_loses_nothing(teacher, tmp_path, temporary_folder, monkeypatch):
    def fill_the_disk():
        def fsync(descriptor, real=os.fsync):
            if any((tmp_path / "full").glob("*draft*")):  # A draft is being written there.
                raise OSError(errno.ENOSPC, "No space left on device")
            real(descriptor)

        monkeypatch.setattr(os, "fsync", fsync)

    monkeypatch.setattr(monitor, "_SAVE_SECONDS", 0)
    probe = at_update(1, fill_the_disk)
    with pytest.warns(UserWarning, match="cannot resume"), pytest.raises(OSError, match=r"No space.*finished copy") as raised:
        robustify(teacher, SideEnv(), 4, callback=probe, save_path=tmp_path / "full" / "copy", **QUICK)
    (spare,) = temporary_folder.glob("robustify_*/copy.zip")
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
    for module in (distill, env_frames, monitor, schedule, seen_check, trainer):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    return now


def test_a_time_budget_sets_the_number_of_updates(teacher, now):
    robustify(teacher, SideEnv(), time_budget=30, callback=Probe(lambda _: now.__setitem__(0, now[0] + 1)), **QUICK)
    assert 30 <= now[0] <= 31


def test_the_play_for_footage_keeps_to_a_time_budget(teacher, now):
    def take_a_second(result=None):
        now[0] += 1
        return result

    env, footage = (
        TransformReward(SideEnv(), take_a_second),
        np.random.default_rng(0).integers(0, 256, (20, 3, 36, 36), np.uint8),
    )
    options = QUICK | {"n_states": 200, "front_end": True, "n_eval_episodes": 0}
    robustify(teacher, env, footage=footage, time_budget=40, callback=Probe(lambda _: take_a_second()), **options)
    assert 40 <= now[0] <= 43


def test_a_slow_env_leaves_most_of_the_time_after_the_front_end_for_updates(teacher, now):
    ends = []

    def take_a_second(result=None):
        now[0] += 1
        return result

    env, callback = TransformReward(SideEnv(), take_a_second), Probe(lambda _: ends.append(take_a_second(now[0] + 1)))
    robustify(
        teacher, env, time_budget=100, callback=callback, **QUICK | {"n_states": 30, "front_end": True, "student": teacher}
    )
    assert 24 <= sum(end > 64 for end in ends) <= 27  # Of the 36 seconds of that stage, 21 would fill the dataset.


@pytest.mark.parametrize(("check_seconds", "n_checks", "least_updates"), [(2, 2, 85), (20, 1, 50)])
def test_a_budget_keeps_room_for_a_second_check_unless_checks_are_slow(
    teacher, now, monkeypatch, check_seconds, n_checks, least_updates
):
    players = []

    def play(model, venv, n_episodes, seed):
        now[0] += check_seconds
        players.append(model)
        return SplitResult([100 if model is teacher else 80] * n_episodes, [1] * n_episodes)

    monkeypatch.setattr(env_frames, "play_episodes", play)
    callback = Probe(lambda _: now.__setitem__(0, now[0] + 1))
    with pytest.warns(UserWarning, match="fell from 100 to 80"):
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

    monkeypatch.setattr(env_frames, "play_episodes", play)
    callback = Probe(lambda model: weights.append(model.policy.parameters_to_vector()))
    robust = robustify(teacher, SideEnv(), 10, callback=callback, **QUICK | {"n_eval_episodes": 5})
    assert len(weights) == n_updates and np.array_equal(robust.policy.parameters_to_vector(), weights[kept - 1])
    assert len({vector.tobytes() for vector in weights[9:]}) == n_updates - 9
    assert [warning in str(caught.message) for caught in recwarn if "seen return" in str(caught.message)] == [True] * bool(
        warning
    )


@pytest.mark.parametrize("n_eval_episodes", [None, 10])
def test_a_slow_check_shrinks_to_fit_a_budget_or_is_refused(teacher, now, monkeypatch, n_eval_episodes):
    def play(model, venv, n_episodes, seed):
        now[0] += 6 * n_episodes
        return SplitResult([seed % 7 + k for k in range(n_episodes)], [250] * n_episodes)

    monkeypatch.setattr(env_frames, "play_episodes", play)
    callback = Probe(lambda _: now.__setitem__(0, now[0] + 1))
    call = partial(robustify, teacher, SideEnv(), time_budget=100, callback=callback, **QUICK)
    if n_eval_episodes is None:
        call(n_eval_episodes=None)
        assert callback.n_calls >= 50 and now[0] <= 100
    else:
        with pytest.raises(ValueError, match="`time_budget` of 100 seconds leaves too little"):
            call(n_eval_episodes=n_eval_episodes)
        assert callback.n_calls == 0


@pytest.mark.parametrize("has_path", [False, True])
def test_a_copy_that_is_far_worse_is_an_error_and_is_kept_apart(teacher, has_path, tmp_path, monkeypatch):
    robustify(teacher, SideEnv(), 1, save_path=tmp_path / "copy", **QUICK)
    earlier = (tmp_path / "copy.zip").read_bytes()
    monkeypatch.setattr(
        env_frames, "play_episodes", lambda model, venv, n, seed: SplitResult([100 if model is teacher else 70] * n, [1] * n)
    )
    settings = QUICK | {"n_eval_episodes": 5, "save_path": tmp_path / "copy" if has_path else None}
    with pytest.raises(ValueError, match=r"far worse.* fell from 100 to 70") as raised:
        robustify(teacher, SideEnv(), 2, callback=(probe := Probe()), **settings)
    (place,) = re.findall(r"It is in (.*)\.$", str(raised.value))
    assert same_weights(PPO.load(place).policy, probe.model.policy)
    assert (tmp_path / "copy.zip").read_bytes() == earlier and not (tmp_path / "copy.partial").exists()


@pytest.mark.parametrize(("stake", "score", "says_so"), [(0, 0, True), (1, -1, True), (1, 1, False)])
def test_a_check_of_constant_returns_counts_only_if_worse_play_scores_less(
    teacher, stake, score, says_so, monkeypatch, recwarn
):
    monkeypatch.setattr(env_frames, "play_episodes", lambda model, venv, n, seed: SplitResult([score] * n, [1] * n))
    robustify(teacher, TransformReward(SideEnv(), lambda reward: stake * reward), 1, **QUICK | {"n_eval_episodes": 5})
    assert any("proves nothing" in str(caught.message) for caught in recwarn) == says_so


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


@pytest.mark.parametrize(("margin", "n_episodes", "failed"), [(10, 10, True), (30, 10, False), (0, 2, False)])
def test_a_check_fails_a_copy_only_beyond_doubt(margin, n_episodes, failed):
    assert seen_check.Verdict(100, 50, margin, n_episodes).failed == failed


def test_it_says_when_the_check_was_too_small(teacher):
    with pytest.warns(UserWarning, match="too small to tell"):
        robustify(teacher, SideEnv(), 1, **QUICK | {"n_eval_episodes": 1})
