"""RobustTrainingCallback with its default method, a front end. tests/methods/test_second_pass.py has the other."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_visgen import CNSNExtractor, CNSNStrengthCallback, DrQ, DrQv2, FrontEndExtractor, NetRandPPO, RobustTrainingCallback
from sb3_visgen.distillation import front_end_callback
from sb3_visgen.distillation.run_frames import RunFrames
from sb3_visgen.robust.seen_check import Verdict
from sb3_visgen.robust.trainer import Trainer
from tests.methods.test_second_pass import InvertedSides, make_model
from tests.support.models import NoiseEnv, Probe, SideEnv, extractor_kwargs, noise_envs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def unchecked(monkeypatch):
    """A few updates on noise give a front end that the check would rightly refuse."""
    monkeypatch.setattr("sb3_visgen.robust.agreement.Agreement.verdicts", lambda self: {})


def own_weights(model):
    weights = model.policy.state_dict().items()
    return {key.replace(".wrapped.", "."): value for key, value in weights if "front_ends" not in key}


def has_front_end(model):
    return any(isinstance(module, FrontEndExtractor) for module in model.policy.modules())


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("algo", [PPO, MaskablePPO, RecurrentPPO, TRPO, DQN, QRDQN, SAC, TD3, TQC, DrQ, DrQv2])
def test_learning_is_exactly_stock_over_several_calls_and_the_model_saves_and_loads(algo):
    def trained(make_callback):
        model = TRPO("CnnPolicy", noise_envs(), n_steps=8, batch_size=16, seed=0) if algo is TRPO else make_model(algo)
        return model.learn(16, make_callback()).learn(16, make_callback(), reset_num_timesteps=False)

    plain, robust = trained(lambda: None), trained(RobustTrainingCallback)
    th.testing.assert_close(own_weights(robust), own_weights(plain), rtol=0, atol=0)
    assert has_front_end(robust) and robust.front_end_record == {"steps": 32, "trained_at": 32, "updates": 12}

    robust.save(file := io.BytesIO())
    loaded = algo.load(file, robust.env)
    th.testing.assert_close(loaded.policy.state_dict(), robust.policy.state_dict())
    assert loaded.learn(16, RobustTrainingCallback())._n_updates > robust._n_updates


@pytest.mark.usefixtures("unchecked")
def test_a_loop_of_calls_trains_the_front_end_only_when_the_steps_have_doubled(monkeypatch):
    model, train, steps = make_model(A2C), Trainer.train, []
    monkeypatch.setattr(Trainer, "train", lambda *args: steps.append(model.front_end_record["steps"]) or train(*args))
    for _ in range(7):
        model.learn(16, RobustTrainingCallback(against="lighting"))
    assert steps == [16, 32, 64]


@pytest.mark.usefixtures("unchecked")
def test_frames_that_the_agent_reaches_between_two_trainings_are_left_as_they_are():
    model = make_model(A2C).learn(32, RobustTrainingCallback(against="lighting"))
    (repair,) = model.policy.features_extractor.front_ends
    repair.familiar_change.zero_()  # As if all that follows were new to it
    model.learn(16, RobustTrainingCallback(against="lighting"), reset_num_timesteps=False)
    frames = th.tensor(model._last_obs) / 255
    assert model.front_end_record["trained_at"] == 32 and th.equal(repair(frames), frames)


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("method", ["cnsn", "netrand"])
def test_it_combines_with_the_papers_methods_which_go_on_behind_the_front_end(method):
    def trained(make_callback):
        options = {"policy_kwargs": extractor_kwargs(CNSNExtractor)} if method == "cnsn" else {"warmup": None}
        model = (PPO if method == "cnsn" else NetRandPPO)(
            "CnnPolicy", noise_envs(), n_steps=8, batch_size=16, seed=0, **options
        )
        callbacks = [CNSNStrengthCallback()] if method == "cnsn" else []
        for _ in range(2):
            model.learn(16, [*callbacks, *make_callback()], reset_num_timesteps=False)
        return model

    plain, robust = trained(list), trained(lambda: [RobustTrainingCallback(against="lighting")])
    th.testing.assert_close(own_weights(robust), own_weights(plain), rtol=0, atol=0)
    robust.save(file := io.BytesIO())
    assert has_front_end(type(robust).load(file, robust.env).learn(16))


def test_a_front_end_that_would_do_harm_is_left_out_and_the_script_goes_on(unchecked, monkeypatch):
    monkeypatch.setattr("sb3_visgen.robust.agreement.Agreement.verdicts", lambda self: {"blur": Verdict(0.9, 0.5, 0.01, 99)})
    with pytest.warns(UserWarning, match=r"no new front end.*blur \(agreement fell from 90% to 50%\)"):
        model = make_model(A2C).learn(16, RobustTrainingCallback())
    assert not has_front_end(model) and model._n_updates == 1


def test_an_error_in_the_front_end_s_training_does_not_cost_the_model(monkeypatch):
    def fail(*_):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(Trainer, "train", fail)
    with pytest.warns(UserWarning, match=r"no new front end\. out of memory"):
        model = make_model(A2C).learn(16, RobustTrainingCallback())
    assert not has_front_end(model) and model._n_updates == 1


def test_a_run_that_an_exception_has_stopped_is_not_held_up(monkeypatch):
    monkeypatch.setattr(front_end_callback, "Trainer", None)
    model, callback, failing = make_model(A2C), RobustTrainingCallback(), Probe(lambda _: 1 / (3 - failing.n_calls))
    with pytest.raises(ZeroDivisionError):
        model.learn(16, [callback, failing])
    callback.on_training_end()  # As rl-zoo does
    assert not has_front_end(model)


def test_wrong_options_are_refused_before_the_first_step():
    with pytest.raises(ValueError, match="`warmup` is an option of the second pass"):
        RobustTrainingCallback(warmup=None, front_end=True)
    for env, options, message in [("CartPole-v1", {}, "need an image"), (NoiseEnv(), {"augmentation": None}, "needs some")]:
        model = PPO("MlpPolicy", env)
        with pytest.raises(ValueError, match=message):
            model.learn(16, RobustTrainingCallback(**options))
        assert model.num_timesteps == 0


def test_most_states_that_are_kept_come_from_late_in_the_run(monkeypatch):
    monkeypatch.setattr("sb3_visgen.distillation.run_frames._MAX_STATES", 200)
    frames = RunFrames(spaces.Box(0, np.inf, (1,)))
    for steps in np.arange(20_000).reshape(-1, 8, 1):
        frames.add(steps)
    kept = frames.sample(2000, 1).observations
    # A state of step t is still there with probability (t / T)^3 of one from the end, so half are from after T / 2^(1/4).
    assert np.median(kept) == pytest.approx(20_000 / 2**0.25, rel=0.05) and kept.min() < 10_000


@pytest.mark.slow
@pytest.mark.parametrize("normalize", [False, True])
def test_the_agent_learns_its_task_and_then_withstands_the_change(normalize):
    """Where the change is an inversion, a plain agent points to the wrong side."""
    env = VecNormalize(make_vec_env(SideEnv, 8), norm_obs=normalize)
    settings = dict(n_steps=8, batch_size=32, n_epochs=2, policy_kwargs={"normalize_images": not normalize})
    model = PPO("CnnPolicy", env, seed=0, **settings).learn(1000, RobustTrainingCallback(augmentation="inversion"))
    env.training = env.norm_reward = False
    for make in (SideEnv, lambda: InvertedSides(SideEnv())):
        env.venv = make_vec_env(make, 8)
        assert evaluate_policy(model, env, 24)[0] == 1
