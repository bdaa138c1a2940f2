"""What a schedule has counted belongs to the model, and not to a callback or a call of ``learn``."""

import io
import json

import numpy as np
import pytest
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_visgen import CNSNExtractor, CrossNormWarmupCallback, RobustTrainingCallback
from sb3_visgen.adapters.model_files import read_model_data
from sb3_visgen.methods.phase_in import LearningCurve
from tests.support.models import Probe, SideEnv, extractor_kwargs, noise_envs

pytestmark = pytest.mark.filterwarnings("ignore:.*little or no effect")
PHASE = "train/robust_phase"


def make_model(env=None, **kwargs):
    return A2C("CnnPolicy", env or noise_envs(), n_steps=2, seed=0, **kwargs)


def robust():
    return RobustTrainingCallback(against="lighting", front_end=False)


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("reload", [False, True])
def test_a_new_callback_goes_on_waiting(reset, reload):
    model = make_model()
    for _ in range(3):
        assert model.learn(20, robust(), reset_num_timesteps=reset).logger.name_to_value[PHASE] == 0
        if reload:
            model.save(file := io.BytesIO())
            model = A2C.load(file, model.env)
    assert len(model.learning_curve["returns"]) == 12


def test_a_new_callback_keeps_the_phase_that_the_return_has_earned():
    model = PPO("CnnPolicy", make_vec_env(SideEnv, 8, seed=0), 1e-3, 8, 32, 2, seed=0).learn(1600, robust())
    assert model.logger.name_to_value[PHASE] > 0.8
    model.save(file := io.BytesIO())
    assert PPO.load(file, model.env).learn(16, robust()).logger.name_to_value[PHASE] > 0.8
    assert ":serialized:" not in read_model_data(file)["learning_curve"]  # So the model loads without this package.


def test_calls_that_end_within_an_episode_give_the_curve_of_one_call():
    whole, pieces = make_model().learn(40, robust()), make_model()
    for _ in range(10):
        pieces.learn(4, robust(), reset_num_timesteps=False)
    assert pieces.learning_curve == whole.learning_curve
    assert whole.learning_curve["returns"] == pytest.approx([episode["r"] for episode in whole.ep_info_buffer], abs=1e-4)


def test_two_callbacks_count_each_episode_once():
    model = make_model(policy_kwargs=extractor_kwargs(CNSNExtractor)).learn(20, [robust(), CrossNormWarmupCallback()])
    assert model.learning_curve["ends"] == [5, 5, 10, 10]


def test_an_agent_that_was_trained_without_a_callback_is_phased_in_once_over_a_tenth_of_the_call():
    model, phases = make_model().learn(400), []
    probe = Probe(on_rollout_end=lambda model: phases.append(model.logger.name_to_value[PHASE]))
    model.learn(160, [robust(), probe], reset_num_timesteps=False)
    assert phases[1:6] == pytest.approx([0.25, 0.5, 0.75, 1, 1])
    phases.clear()
    model.learn(160, [robust(), probe])
    assert set(phases[1:]) == {1}


def test_a_long_curve_stays_small_and_keeps_its_shape():
    curve, rng = LearningCurve(), np.random.default_rng(0)
    for step in range(1000):
        curve.add(rng.normal(min(step / 50, 4), 1, 100), np.ones(100))
    assert len(json.dumps(curve.record)) < 300_000 and curve.maturity(0.3) > 0.9
    assert np.histogram(curve.record["ends"][200:], 5)[0] == pytest.approx([1250] * 5, rel=0.05)
