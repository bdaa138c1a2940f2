import copy
import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch as th
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed

from sb3_visgen import CNSNExtractor
from sb3_visgen.randomness import RandomStream, fork_global_rngs, notice_seeding, to_normal
from tests.support.models import IMAGE, NoiseEnv, extractor_kwargs, same_weights


def test_uniform_draws_become_normal_quantiles():
    draws = th.linspace(0.001, 0.999, 999)
    np.testing.assert_allclose(to_normal(draws), stats.norm.ppf(draws.double()), atol=1e-4)
    assert to_normal(th.tensor([0.0, 1.0], dtype=th.bfloat16)).tolist() == pytest.approx([-5.2, 5.2], abs=0.1)


def test_seeding_a_loaded_model_overrides_earlier_seeds(tmp_path):
    kwargs = extractor_kwargs(CNSNExtractor, features_dim=8)
    PPO("CnnPolicy", NoiseEnv(), n_steps=8, batch_size=8, n_epochs=2, policy_kwargs=kwargs).save(tmp_path / "model")

    def train(earlier):
        th.manual_seed(earlier)
        model = PPO.load(tmp_path / "model", NoiseEnv())
        model.set_random_seed(3)
        return model.learn(8).policy

    assert same_weights(train(1), train(2))


def global_states():
    return random.getstate(), pickle.dumps(np.random.get_state()), th.get_rng_state().tolist()


def test_an_extractor_draws_only_its_weights_from_the_global_generators():
    set_random_seed(0)
    *before, _ = global_states()
    extractor = CNSNExtractor(IMAGE, published=True, augmentation="shift")
    *after, torch_state = global_states()
    for mode in (False, True):
        extractor.train(mode)(th.ones(4, *IMAGE.shape))
    assert after == before and global_states() == (*before, torch_state)


def noisy_ppo(seed, **policy_kwargs):
    kwargs = extractor_kwargs(CNSNExtractor, features_dim=8, published=True, augmentation="shift") | policy_kwargs
    return PPO("CnnPolicy", NoiseEnv(), n_steps=8, batch_size=8, n_epochs=2, policy_kwargs=kwargs, seed=seed)


@pytest.mark.parametrize("shared", [True, False])
def test_a_seed_decides_a_run_whatever_was_built_or_trained_before(shared):
    make = partial(noisy_ppo, 0, share_features_extractor=shared)
    first = make().learn(16)
    make()
    assert same_weights(make().learn(16).policy, first.policy)


def test_the_same_seed_again_repeats_a_run_of_a_live_model():
    model = noisy_ppo(0)
    start, runs = copy.deepcopy(model.get_parameters()), []
    for _ in range(2):
        model.set_parameters(copy.deepcopy(start))
        model.set_random_seed(0)
        runs.append(copy.deepcopy(model.learn(16).policy.state_dict()))
    th.testing.assert_close(*runs, rtol=0, atol=0)


def test_a_stream_goes_on_after_a_block_with_its_own_seed():
    def draws(interrupted):
        set_random_seed(0)
        stream, numbers = RandomStream("extractor"), []
        for _ in range(2):
            stream.follow_seed()
            numbers.append(stream.rng.random())
            if interrupted:
                with fork_global_rngs(0):
                    notice_seeding()
        return numbers

    assert draws(True) == draws(False) and len(set(draws(False))) == 2
