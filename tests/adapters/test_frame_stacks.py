"""The shape of a stack does not tell its frames, but the wrapper that has made it does."""

import io
import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecExtractDictObs, VecFrameStack, VecTransposeImage

from sb3_visgen import (
    DrQv2,
    EpisodeAugmentationCallback,
    NetRandPPO,
    NetworkRandomizationCallback,
    RandomNetworkExtractor,
    RobustTrainingCallback,
    describe_observation,
    evaluate_generalization,
    robustify,
)
from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.envs import VisualShift
from sb3_visgen.layers.random import random_layers
from tests.support.models import NoiseEnv

pytestmark = pytest.mark.filterwarnings("error:.*RGB-D")


def camera(*channels):
    return spaces.Box(0, 255, (36, 36, *channels), np.uint8)


def stacked(space, n_stack):
    return VecFrameStack(DummyVecEnv([lambda: NoiseEnv(space)]), n_stack)


def still():
    """Grey frames that never change."""
    frame = np.full((36, 36), 60, np.uint8)
    frame[8:16, 8:16] = 200
    return gym.wrappers.TransformObservation(NoiseEnv(camera(), length=99), lambda _: frame, camera())


def in_gymnasium_stack(n_stack=3):
    return gym.wrappers.FrameStackObservation(still(), n_stack)


def in_vec_stack(n_stack):
    return VecFrameStack(DummyVecEnv([lambda: gym.wrappers.ReshapeObservation(still(), (36, 36, 1))]), n_stack)


def frame_channels(env, **layout):
    return {key: image.frame_channels for key, image in model_spec(None, layout, env).images.items()}


@pytest.mark.parametrize("n_stack", [3, 4, 6])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_frame_is_what_went_into_the_stack(channels, n_stack):
    assert frame_channels(VecTransposeImage(stacked(camera(channels), n_stack))) == {"observation": channels}


def test_each_camera_has_its_own_frames_unless_the_user_says_otherwise():
    venv = stacked(spaces.Dict(front=camera(3), wrist=camera(1), joints=spaces.Box(0, 1, (2,))), 3)
    assert frame_channels(venv) == frame_channels(venv, frame_channels={"front": 3}) == {"front": 3, "wrist": 1}
    assert frame_channels(venv, frame_channels={"wrist": 3}) == frame_channels(venv, frame_channels=3)
    assert frame_channels(VecExtractDictObs(venv, "front")) == {"observation": 3}


@pytest.mark.slow
def test_other_processes_are_asked_until_they_are_closed():
    venv = SubprocVecEnv([in_gymnasium_stack], start_method="fork")
    assert frame_channels(venv) == {"observation": 1}
    venv.close()
    assert model_spec(None, env=venv).images["observation"].frames_are_guessed


@pytest.mark.parametrize("n_stack", [3, 4])
@pytest.mark.parametrize("make", [in_vec_stack, in_gymnasium_stack])
def test_training_changes_equal_grey_frames_alike(make, n_stack):
    model = PPO("CnnPolicy", make(n_stack), n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8)
    seen = []
    model.policy.features_extractor.cnn[0].register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].detach()))
    model.learn(16, RobustTrainingCallback(against="color", warmup=None), reset_num_timesteps=False)
    assert max((stack - seen[0]).abs().max() for stack in seen) > 0.1
    assert max((stack - stack[0]).abs().max() for stack in seen) < 0.01


def test_shifts_and_videos_keep_grey_frames_grey():
    for env in (in_gymnasium_stack(), DummyVecEnv([in_gymnasium_stack])):
        model = PPO("CnnPolicy", env, n_steps=64)
        result = evaluate_generalization(model, {"color": VisualShift(env, "color", 1.0)}, 1, video_length=2)
        assert not np.ptp(result._clips["color"].frames[0], axis=2).any()
    stack = VisualShift(in_gymnasium_stack(), "color", 1.0).reset(seed=0)[0]
    assert (stack == stack[0]).all() and (stack != in_gymnasium_stack().reset()[0]).any()


def saved_and_loaded(model):
    model.save(file := io.BytesIO())
    return type(model).load(file)


def test_a_stock_model_keeps_its_frames_once_a_callback_has_met_it():
    model = PPO("CnnPolicy", in_vec_stack(3), n_steps=8, batch_size=8, n_epochs=1)
    assert describe_observation(saved_and_loaded(model)).images["observation"].n_frames == 1
    loaded = saved_and_loaded(model.learn(8, EpisodeAugmentationCallback("shift")))
    assert describe_observation(loaded) == describe_observation(model)
    assert describe_observation(loaded).images["observation"].n_frames == 3
    assert describe_observation(loaded, frame_channels=3).images["observation"].n_frames == 1

    model.save(file := io.BytesIO())
    saved = json.loads(zipfile.ZipFile(file).read("data"))
    assert saved["stacked_frame_channels"] == {"observation": 1}  # No pickle, which would need this package


def test_our_algorithms_keep_their_frames():
    venv = VecFrameStack(DummyVecEnv([lambda: NoiseEnv(camera(1), spaces.Box(-1, 1, (2,)))]), 3)
    model = DrQv2("CnnPolicy", venv, buffer_size=10, policy_kwargs={"net_arch": [8]})
    assert describe_observation(saved_and_loaded(model)).images["observation"].n_frames == 3


def test_robustify_reads_the_stack_of_a_loaded_model_from_the_env_that_it_is_given():
    PPO("CnnPolicy", in_vec_stack(4), n_steps=64).save(file := io.BytesIO())
    quick = dict(gradient_steps=1, batch_size=2, n_states=4, n_eval_episodes=0, against="color", progress_bar=False)
    robust = robustify(PPO.load(file), in_vec_stack(4).venv, front_end=True, **quick)
    assert robust.policy.features_extractor_kwargs["observation_layout"]["frame_channels"] == {"observation": 1}


def test_a_random_layer_never_mixes_three_grey_frames():
    options = dict(n_steps=8, batch_size=8, policy_kwargs={"net_arch": []})
    model = NetRandPPO("CnnPolicy", in_vec_stack(3), warmup=None, **options).learn(8)
    model.save(file := io.BytesIO())
    for agent in (model, NetRandPPO.load(file, policy_kwargs={"net_arch": []})):
        assert [layer.channels for layer in random_layers(agent.policy)] == [1]

    options["policy_kwargs"] = {"features_extractor_class": RandomNetworkExtractor}
    with pytest.raises(ValueError, match="frame_channels=1"):
        PPO("CnnPolicy", in_vec_stack(3), **options).learn(8, NetworkRandomizationCallback())
