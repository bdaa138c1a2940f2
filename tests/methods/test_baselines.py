"""The regularisers, the augmentations of Appendix C, and DrAC."""

import copy

import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_visgen import ConsistencyCallback, EpisodeAugmentationCallback, VisGenExtractor
from tests.support.models import IMAGE, NoiseEnv, extractor_kwargs, noise_envs

INVERT = {"inversion": {"p": 1}}


@pytest.mark.parametrize(("option", "layer"), [({"dropout": 0.1}, nn.Dropout), ({"batch_norm": True}, nn.BatchNorm2d)])
def test_a_regulariser_follows_each_convolution(option, layer):
    assert sum(isinstance(module, layer) for module in VisGenExtractor(IMAGE, "impala", **option).modules()) == 15
    assert VisGenExtractor(IMAGE, **option)(th.rand(1, *IMAGE.shape)).isfinite().all()  # A last minibatch of one


def test_spectral_norm_is_on_convolutions_two_to_four_and_reaches_targets():
    kwargs = extractor_kwargs(VisGenExtractor, backbone="drq", spectral_norm=True)
    env = NoiseEnv(spaces.Box(0, 255, (3, 44, 44), np.uint8))
    sizes = dict(buffer_size=50, learning_starts=0, batch_size=2, target_update_interval=1, train_freq=1)
    model = DQN("CnnPolicy", env, policy_kwargs=kwargs, seed=0, **sizes).learn(20)
    for network in (model.q_net, model.q_net_target):
        convs = [stage.conv for stage in network.features_extractor.encoders[0].stages]
        unit = [abs(th.linalg.matrix_norm(conv.weight.flatten(1), 2).item() - 1) < 0.03 for conv in convs]
        assert unit == [False, True, True, True] + [False] * 7


def test_pooled_impala_does_not_depend_on_the_image_size():
    small, large = (VisGenExtractor(spaces.Box(0, 255, (3, n, n), np.uint8), "impala_pooled") for n in (32, 64))
    large.load_state_dict(small.state_dict())
    assert large(th.rand(2, 3, 64, 64)).shape == (2, 256)


class StillEnv(NoiseEnv):
    image = np.random.default_rng(0).integers(256, size=IMAGE.shape, dtype=np.uint8)

    def reset(self, **kwargs):
        return self.image, super().reset(**kwargs)[1]

    def step(self, action):
        return self.image, *super().step(action)[1:]


@pytest.mark.parametrize(
    ("name", "looks"), [("color_jitter", range(20, 21)), ("inversion", range(2, 3)), ("cutout", range(60, 101))]
)
def test_appendix_c_draws_per_episode_and_cutout_per_step(name, looks):
    model = PPO("CnnPolicy", make_vec_env(StillEnv, 2), n_steps=50, batch_size=100, n_epochs=1, seed=0)
    env = model.env
    model.learn(100, EpisodeAugmentationCallback(name))
    episodes = model.rollout_buffer.observations.reshape(20, 5, -1)
    assert len(np.unique(episodes.reshape(100, -1), axis=0)) in looks
    assert (episodes == episodes[:, :1]).all() == (name != "cutout")
    assert model.env is env and (model._last_obs == StillEnv.image).all()


def test_appendix_c_works_beside_eval_callback_under_vec_normalize():
    train, other = (VecNormalize(noise_envs(), training, norm_obs=False) for training in (True, False))
    callbacks = [EvalCallback(other, eval_freq=4, n_eval_episodes=1, verbose=0), EpisodeAugmentationCallback("cutout")]
    PPO("CnnPolicy", train, n_steps=4, batch_size=8).learn(16, callbacks)
    assert other.ret_rms.mean == train.ret_rms.mean != 0


@pytest.mark.parametrize("shared", [True, False])
def test_drac_gradient_equals_that_of_an_explicit_loss(shared):
    policy_kwargs = dict(optimizer_class=th.optim.SGD, share_features_extractor=shared, net_arch=[8])
    model = A2C("CnnPolicy", noise_envs(), learning_rate=1.0, use_rms_prop=False, policy_kwargs=policy_kwargs, seed=0)
    model.policy.action_net.weight.data *= 100
    reference = copy.deepcopy(model.policy)
    model.learn(10, ConsistencyCallback(INVERT, coef=3.0))

    batch = next(model.rollout_buffer.get())
    values, log_prob, _ = reference.evaluate_actions(batch.observations, batch.actions.long().flatten())
    clean, augmented = (
        reference.get_distribution(x).distribution.logits for x in (batch.observations, 255 - batch.observations)
    )
    consistency = (clean.exp().detach() * (clean.detach() - augmented)).sum(1).mean()
    consistency += F.mse_loss(reference.predict_values(255 - batch.observations), values.detach())
    (-(batch.advantages * log_prob).mean() + 0.5 * F.mse_loss(values[:, 0], batch.returns) + 3.0 * consistency).backward()
    th.nn.utils.clip_grad_norm_(reference.parameters(), 0.5)
    for trained, initial in zip(model.policy.parameters(), reference.parameters(), strict=True):
        th.testing.assert_close(initial - trained, initial.grad, atol=1e-6, rtol=1e-3)
    assert not model.policy.features_extractor._forward_hooks


@pytest.mark.parametrize(
    ("algo", "space"), [(PPO, spaces.Box(-1, 1, (2,))), (PPO, spaces.MultiDiscrete([2, 3])), (MaskablePPO, spaces.Discrete(3))]
)
def test_drac_keeps_the_ratio_at_one(algo, space):
    model = algo("CnnPolicy", noise_envs(action_space=space), learning_rate=0.0, n_steps=8, batch_size=8, clip_range=1e-4)
    model.policy.action_net.weight.data *= 100
    log = model.learn(16, ConsistencyCallback()).logger.name_to_value
    assert log["train/clip_fraction"] == 0 and log["train/consistency_loss"] > 0


@pytest.mark.parametrize("algo", [TRPO, RecurrentPPO, DQN])
def test_drac_refuses_other_algorithms(algo):
    model = algo(
        "CnnLstmPolicy" if algo is RecurrentPPO else "CnnPolicy", NoiseEnv(), **{"buffer_size": 8} if algo is DQN else {}
    )
    with pytest.raises(ValueError, match=algo.__name__):
        model.learn(1, ConsistencyCallback())
