from unittest.mock import Mock

import numpy as np
import pytest
import torch as th
from scipy import stats
from stable_baselines3 import PPO

from sb3_visgen import CNSNExtractor
from sb3_visgen.devices import to_device
from sb3_visgen.randomness import to_normal
from tests.support.models import NoiseEnv, extractor_kwargs, same_weights


def test_uniform_draws_become_normal_quantiles():
    draws = th.linspace(0.001, 0.999, 999)
    np.testing.assert_allclose(to_normal(draws), stats.norm.ppf(draws.double()), atol=1e-4)
    assert to_normal(th.tensor([0.0, 1.0], dtype=th.bfloat16)).tolist() == pytest.approx([-5.2, 5.2], abs=0.1)


@pytest.mark.parametrize("device", ["cpu", "mps", "cuda"])
def test_only_copies_to_cuda_do_not_wait(device):
    to_device(tensor := Mock(nbytes=8), th.device(device))
    tensor.to.assert_called_once_with(th.device(device), non_blocking=device == "cuda")


def test_a_large_copy_to_cuda_goes_through_pinned_memory():
    to_device(tensor := Mock(nbytes=10**6), th.device("cuda"))
    tensor.contiguous().pin_memory().to.assert_called_once_with(th.device("cuda"), non_blocking=True)


def test_seeding_a_loaded_model_overrides_earlier_seeds(tmp_path):
    kwargs = extractor_kwargs(CNSNExtractor, features_dim=8)
    PPO("CnnPolicy", NoiseEnv(), n_steps=8, batch_size=8, n_epochs=2, policy_kwargs=kwargs).save(tmp_path / "model")

    def train(earlier):
        th.manual_seed(earlier)
        model = PPO.load(tmp_path / "model", NoiseEnv())
        model.set_random_seed(3)
        return model.learn(8).policy

    assert same_weights(train(1), train(2))
