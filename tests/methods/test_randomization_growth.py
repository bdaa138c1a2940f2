"""Network Randomization starts as the plain algorithm, and grows into the published method."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_visgen import NetRandPPO, NetRandSAC, NetworkRandomizationCallback, RandomNetworkExtractor
from sb3_visgen.methods.kernels import RandomLayers
from tests.support.models import ACTIONS, Probe, SideEnv, extractor_kwargs, noise_envs, same_weights

STRENGTH = "train/randomization_strength"
ON_POLICY = dict(n_steps=8, batch_size=16, n_epochs=1, seed=0)
OFF_POLICY = dict(buffer_size=200, learning_starts=8, batch_size=4, seed=0)


def growth_of(model):
    return RandomLayers(model.policy, "").extractors[0].randomization_growth


@pytest.mark.parametrize(("ours", "stock", "settings"), [(NetRandPPO, PPO, ON_POLICY), (NetRandSAC, SAC, OFF_POLICY)])
def test_until_the_return_rises_it_trains_as_the_stock_algorithm(ours, stock, settings):
    models = [
        algo("CnnPolicy", noise_envs(action_space=ACTIONS), **settings).learn(32, log_interval=None) for algo in (ours, stock)
    ]
    np.testing.assert_allclose(*(model.policy.parameters_to_vector() for model in models), atol=1e-6)
    assert models[0].logger.name_to_value["train/clean_prob"] == 1


def test_the_kernels_grow_gradually_once_the_return_has_risen():
    env, logged = make_vec_env(SideEnv, 8, seed=0), []
    probe = Probe(on_rollout_end=lambda model: logged.append(model.logger.name_to_value[STRENGTH]))
    model = NetRandPPO("CnnPolicy", env, 1e-3, 8, 32, 2, seed=0).learn(2560, probe)
    assert max(logged[:3]) < 0.01 and logged[-1] > 0.5 and np.diff(logged).max() < 0.25
    assert model.logger.name_to_value["train/fm_loss"] > 0 and evaluate_policy(model, env, 16)[0] == 1


def test_a_long_run_gets_there_whatever_its_return_and_over_saves():
    model = NetRandPPO("CnnPolicy", noise_envs(), **ON_POLICY)
    growth_of(model).steps.fill_(2_500_000 - 16)
    model.learn(16).save(file := io.BytesIO())
    assert NetRandPPO.load(file, model.env).learn(16, log_interval=None).logger.name_to_value[STRENGTH] == 0.5
    growth_of(model).steps.fill_(10_000_000)
    assert model.learn(16, log_interval=None).logger.name_to_value[STRENGTH] == 1


def test_the_grown_kernels_are_the_published_ones_and_leave_depth_alone():
    def kernels(steps=0, strength=1.0, **options):
        extractor = RandomNetworkExtractor(spaces.Box(0, 1, (4, 16, 16)), "drqv2", frame_channels=4, **options)
        if not extractor.published:
            extractor.randomization_growth.load_state_dict({"steps": th.tensor(steps), "strength": th.tensor(strength)})
        return RandomLayers(extractor, "").draw(2, np.random.default_rng(0), th.device("cpu"))[0]

    published, image = kernels(published=True), th.zeros(4, 4, 3, 3)
    image[range(3), range(3), 1, 1] = 1
    th.testing.assert_close(kernels(20_000_000), published)
    th.testing.assert_close(kernels(20_000_000, randomization={"residual": True}), published + image)
    quarter = kernels(2_500_000, 0.5)
    th.testing.assert_close(quarter[:, :3], (0.5 * published + 0.75 * image)[:, :3])
    assert th.equal(quarter[:, 3], published[:, 3])


def test_one_word_gives_the_published_method_and_is_saved():
    spelt_out = dict(
        warmup=None, per_env=False, policy_kwargs={"features_extractor_kwargs": {"randomization": {"residual": False}}}
    )
    expected = NetRandPPO("CnnPolicy", noise_envs(), **spelt_out, **ON_POLICY).learn(32)
    model = NetRandPPO("CnnPolicy", noise_envs(), published=True, policy_kwargs={"net_arch": []}, **ON_POLICY).learn(32)
    np.testing.assert_allclose(model.policy.parameters_to_vector(), expected.policy.parameters_to_vector(), atol=1e-6)
    stock = PPO("CnnPolicy", noise_envs(), policy_kwargs=extractor_kwargs(RandomNetworkExtractor, published=True), **ON_POLICY)
    assert same_weights(stock.learn(32, NetworkRandomizationCallback()).policy, model.policy)

    model.save(file := io.BytesIO())
    loaded = NetRandPPO.load(file, model.env, policy_kwargs={"net_arch": []}).learn(16, log_interval=None)
    assert loaded.policy.features_extractor.published and loaded.logger.name_to_value["train/clean_prob"] == 0.1


def test_off_policy_a_kernel_is_kept_for_100_steps_by_default():
    model = DQN(
        "CnnPolicy", noise_envs(), policy_kwargs=extractor_kwargs(RandomNetworkExtractor), **OFF_POLICY | {"train_freq": 5}
    )
    callback, sums = NetworkRandomizationCallback(warmup=None), []
    model.learn(210, [callback, Probe(lambda _: sums.append(callback._random[0].sum().item()))])
    assert np.flatnonzero(np.diff(sums)).tolist() == [49, 99]  # Of two envs
