import copy

import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from sb3_contrib import QRDQN, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, SAC, TD3

from sb3_visgen import ConsistencyCallback, DrQv2, PairedLossCallback
from tests.support.models import ACTIONS, NoiseEnv, noise_envs, pixel_model, same_weights

INVERT = {"inversion": {"p": 1}}


class MatchFeatures(PairedLossCallback):
    def distance(self, clean, changed):
        assert not clean.features.requires_grad
        return (changed.features - clean.features).abs().mean(1)


class MatchValues(PairedLossCallback):
    loss_name = "value_gap"

    def distance(self, clean, changed):
        assert clean.distributions is None and not clean.values.requires_grad
        return (changed.values - clean.values).square().sum(1)


def make_model(algo):
    if algo is DrQv2:
        return pixel_model(DrQv2, augmentation={"crop": {"size": 40}})
    kwargs = dict(n_steps=8) if algo in (A2C, RecurrentPPO) else dict(buffer_size=50, learning_starts=4, batch_size=4)
    env = noise_envs(action_space=ACTIONS if algo in (SAC, TD3) else None)
    return algo("CnnLstmPolicy" if algo is RecurrentPPO else "CnnPolicy", env, seed=0, **kwargs)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("algo", [A2C, RecurrentPPO, DQN, QRDQN, SAC, TD3, DrQv2])
def test_a_user_s_distance_changes_training_and_a_weight_of_zero_does_not(algo):
    plain, off, on = (make_model(algo).learn(16, c) for c in (None, MatchFeatures(coef=0), MatchFeatures(coef=10)))
    assert same_weights(plain.policy, off.policy) and not same_weights(plain.policy, on.policy)
    assert on.logger.name_to_value["train/paired_loss"] > 0


def test_dqn_s_gradient_equals_that_of_an_explicit_loss(monkeypatch):
    settings = dict(buffer_size=50, learning_starts=7, train_freq=1, batch_size=4, max_grad_norm=1e9, seed=0)
    model = DQN("CnnPolicy", NoiseEnv(), 1.0, policy_kwargs={"optimizer_class": th.optim.SGD}, **settings)
    reference, sample, batches = copy.deepcopy(model.q_net), model.replay_buffer.sample, []
    monkeypatch.setattr(model.replay_buffer, "sample", lambda *args, **kw: batches.append(sample(*args, **kw)) or batches[0])
    model.learn(8, MatchValues(INVERT, coef=30.0))

    (batch,) = batches
    targets = batch.rewards + 0.99 * (1 - batch.dones) * reference(batch.next_observations).amax(1, keepdim=True).detach()
    values = reference(batch.observations)
    gap = (reference(255 - batch.observations) - values.detach()).square().sum(1).mean()
    (F.smooth_l1_loss(values.gather(1, batch.actions), targets) + 30.0 * gap).backward()
    for trained, initial in zip(model.q_net.parameters(), reference.parameters(), strict=True):
        th.testing.assert_close(initial - trained, initial.grad, atol=1e-6, rtol=1e-3)
    assert model.logger.name_to_value["train/value_gap"] == pytest.approx(gap.item(), rel=1e-3)


@pytest.mark.parametrize(("mask", "is_zero"), [([True, True, True], False), ([True, True, False], True)])
def test_masked_actions_are_left_out_of_the_distributions(mask, is_zero):
    env = NoiseEnv()
    env.action_masks = lambda: np.array(mask)
    model = MaskablePPO("CnnPolicy", env, 0.0, n_steps=8, batch_size=4, n_epochs=1, seed=0)
    model.policy.value_net.weight.data.zero_()
    model.policy.action_net.weight.data[:2] = 0  # So the image moves only the last action.
    model.policy.action_net.weight.data[2] *= 300
    model.learn(8, ConsistencyCallback(INVERT))
    assert (model.logger.name_to_value["train/consistency_loss"] < 1e-6) == is_zero


def test_mistakes_are_named():
    class Reduced(PairedLossCallback):
        def distance(self, clean, changed):
            return F.mse_loss(changed.features, clean.features)

    with pytest.raises(ValueError, match="one number for each of 16 rows"):
        make_model(A2C).learn(1, Reduced())
    with pytest.raises(ValueError, match="TRPO"):
        TRPO("CnnPolicy", NoiseEnv()).learn(1, MatchFeatures())
