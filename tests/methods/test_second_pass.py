import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_visgen import (
    AccelerationCallback,
    CNSNExtractor,
    DrQ,
    DrQv2,
    NetworkRandomizationCallback,
    RandomNetworkExtractor,
    RobustTrainingCallback,
)
from sb3_visgen.augmentations.compose import build, parts_of
from sb3_visgen.experiments.training.checkpoint import Checkpoint
from sb3_visgen.methods.phase_in import LearningCurve
from sb3_visgen.methods.second_pass import SecondPassCallback
from tests.support.models import ACTIONS, IMAGE, NoiseEnv, SideEnv, extractor_kwargs, noise_envs, pixel_model, same_weights

INVERT = {"inversion": {"p": 1}}
AT_ONCE = None
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_model(algo, env=None, **kwargs):
    if algo in (DrQ, DrQv2):
        return pixel_model(algo, **kwargs)
    if algo in (A2C, PPO, MaskablePPO, RecurrentPPO):
        kwargs = dict(n_steps=8) | ({} if algo is A2C else dict(batch_size=16, n_epochs=1)) | kwargs
    else:
        kwargs = dict(buffer_size=50, learning_starts=4, batch_size=4) | kwargs
    env = env or noise_envs(action_space=ACTIONS if algo in (SAC, TD3, TQC) else None)
    policy = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Cnn"
    return algo(policy + "Lstm" * (algo is RecurrentPPO) + "Policy", env, seed=0, **kwargs)


@pytest.mark.parametrize("algo", [PPO, A2C, MaskablePPO, RecurrentPPO, DQN, QRDQN, SAC, TD3, TQC, DrQ, DrQv2])
def test_it_trains_every_algorithm_and_changes_nothing_until_the_return_rises(algo):
    callbacks = (None, RobustTrainingCallback(front_end=False), RobustTrainingCallback(warmup=AT_ONCE))
    plain, waiting, on = (make_model(algo).learn(16, callback) for callback in callbacks)
    assert same_weights(plain.policy, waiting.policy) and not same_weights(plain.policy, on.policy)
    assert waiting.logger.name_to_value["train/robust_weight"] == 0
    assert on.logger.name_to_value["train/robust_loss"] > 0 and on.logger.name_to_value["train/robust_phase"] == 1
    assert vars(on).keys() - vars(plain).keys() == {"learning_curve"}
    assert not any(module._forward_hooks for module in on.policy.modules())


@pytest.mark.parametrize("action_space", [ACTIONS, spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)])
def test_it_takes_every_action_space_with_a_dict_and_separate_extractors(action_space):
    space = spaces.Dict({"camera": IMAGE, "joints": spaces.Box(-1, 1, (3,))})
    plain, on = (
        make_model(
            PPO,
            noise_envs(observation_space=space, action_space=action_space),
            max_grad_norm=1e9,
            policy_kwargs={"share_features_extractor": False},
        ).learn(16, callback)
        for callback in (None, RobustTrainingCallback(["color", "camera", "noise"], warmup=AT_ONCE))
    )
    assert not same_weights(plain.policy.pi_features_extractor, on.policy.pi_features_extractor)
    assert same_weights(plain.policy.vf_features_extractor, on.policy.vf_features_extractor)


def test_dqn_s_step_equals_that_of_the_explicit_loss_and_weight(monkeypatch):
    settings = dict(buffer_size=50, learning_starts=7, train_freq=1, batch_size=4, max_grad_norm=1e9, seed=0)
    model = DQN("CnnPolicy", NoiseEnv(), 1.0, policy_kwargs={"optimizer_class": th.optim.SGD}, **settings)
    reference, sample, batches = copy.deepcopy(model.q_net), model.replay_buffer.sample, []
    monkeypatch.setattr(model.replay_buffer, "sample", lambda *args, **kw: batches.append(sample(*args, **kw)) or batches[0])
    model.learn(8, RobustTrainingCallback(augmentation=INVERT, strength=2, batch_share=0.5, warmup=AT_ONCE))

    (batch,) = batches
    extractor, head = reference.features_extractor, reference.q_net
    targets = batch.rewards + 0.99 * (1 - batch.dones) * reference(batch.next_observations).amax(1, keepdim=True).detach()
    clean, changed = extractor(batch.observations / 255), extractor(1 - batch.observations[:2] / 255)
    own_loss = F.smooth_l1_loss(head(clean).gather(1, batch.actions), targets)
    values = head(clean[:2]).detach()
    temperature = (values.amax(1) - values.mean(1)).mean() / 4
    p, q = (values / temperature).softmax(1), (copy.deepcopy(head)(changed) / temperature).softmax(1)
    loss = (p * (p / q).log()).sum(1).mean()
    own_length, length = (
        th.autograd.grad(*pair, retain_graph=True)[0].norm() for pair in [(own_loss, clean), (loss, changed)]
    )
    (own_loss + 2 * own_length / length * loss).backward()
    for trained, initial in zip(model.q_net.parameters(), reference.parameters(), strict=True):
        th.testing.assert_close(initial - trained, initial.grad, atol=1e-5, rtol=1e-2)
    assert model.logger.name_to_value["train/robust_loss"] == pytest.approx(loss.item(), rel=1e-2)
    assert model.logger.name_to_value["train/robust_weight"] == pytest.approx((2 * own_length / length).item(), rel=1e-2)


# The divergence asks for less entropy on a dim image, which makes the policy less sure, and for more on a bright one.
@pytest.mark.parametrize(("gain", "would_lower_entropy"), [(0.7, True), (1.5, False)])
def test_the_second_pass_follows_the_divergence_but_never_lowers_the_entropy(gain, would_lower_entropy, monkeypatch):
    model = make_model(PPO, learning_rate=0.0)
    weights = model.policy.action_net.weight.data.mul_(300)
    callback, passes, gradients = SecondPassCallback(lambda images: gain * images, warmup=AT_ONCE), [], []
    distance, weighted = callback.distance, callback._weighted
    monkeypatch.setattr(callback, "distance", lambda *sides: passes.extend(sides) or distance(*sides))
    monkeypatch.setattr(callback, "_weighted", lambda ours, theirs: gradients.append(ours) or weighted(ours, theirs))
    model.learn(16, callback)

    p, q = (model.policy.action_net(side.features).softmax(1).detach() for side in passes)
    of_divergence = (q - p) @ weights / len(q)
    of_entropy = (q * ((q * q.log()).sum(1, keepdim=True) - q.log())) @ weights
    along = of_entropy * (of_divergence * of_entropy).sum().clamp(min=0) / of_entropy.square().sum()
    assert (along.norm() > 0.05 * of_divergence.norm()) == would_lower_entropy
    th.testing.assert_close(gradients[0], of_divergence - along, atol=1e-3 * of_divergence.abs().max(), rtol=0)


class OneAllowedAction(NoiseEnv):
    def action_masks(self):
        return np.array([False, True, False])


def test_actions_that_are_masked_do_not_count():
    model = make_model(MaskablePPO, make_vec_env(OneAllowedAction, 2))
    model.policy.action_net.weight.data *= 1000
    model.learn(16, RobustTrainingCallback(augmentation=INVERT, warmup=AT_ONCE))
    assert model.logger.name_to_value["train/robust_loss"] == 0
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


def test_a_recurrent_policy_is_compared_through_its_memory_and_without_padding(monkeypatch):
    model = make_model(RecurrentPPO, learning_rate=0.0).learn(16)  # So that sequences start with a memory
    model.policy.action_net.weight.data *= 1000
    get, batches = model.rollout_buffer.get, []
    monkeypatch.setattr(model.rollout_buffer, "get", lambda size: (batches.append(batch) or batch for batch in get(size)))
    model.learn(16, RobustTrainingCallback(augmentation=INVERT, batch_share=1, warmup=AT_ONCE), reset_num_timesteps=False)

    (batch,) = batches
    p, q = (
        model.policy.get_distribution(obs, batch.lstm_states.pi, batch.episode_starts)[0].distribution.probs
        for obs in (batch.observations, 255 - batch.observations)
    )
    assert not batch.mask.all() and batch.lstm_states.pi[0].any()
    expected = (p * (p / q).log()).sum(1)[batch.mask > 0].mean().item()
    assert model.logger.name_to_value["train/robust_loss"] == pytest.approx(expected, rel=1e-2)


def test_cross_norm_changes_the_second_pass_only():
    plain, off, on = (
        make_model(A2C).learn(64, callback)
        for callback in (None, *(RobustTrainingCallback(warmup=warmup, cross_norm=True) for warmup in ("auto", AT_ONCE)))
    )
    assert same_weights(plain.policy, off.policy)
    assert not same_weights(on.policy, make_model(A2C).learn(64, RobustTrainingCallback(warmup=AT_ONCE)).policy)


@pytest.mark.parametrize(
    ("extractor", "other"),
    [
        (RandomNetworkExtractor, NetworkRandomizationCallback(warmup=None)),
        (CNSNExtractor, AccelerationCallback(bfloat16=True)),
    ],
)
@pytest.mark.usefixtures("any_cpu_has_bfloat16")
def test_it_combines_with_the_other_methods(extractor, other):
    model = make_model(PPO, policy_kwargs=extractor_kwargs(extractor))
    model.learn(16, [other, RobustTrainingCallback(warmup=AT_ONCE)])
    assert model.logger.name_to_value["train/robust_weight"] > 0


def test_it_warns_if_the_return_never_rose():
    with pytest.warns(UserWarning, match="little or no effect"):
        model = make_model(A2C).learn(16, RobustTrainingCallback(front_end=False))
    assert model.logger.name_to_value["train/robust_phase"] == 0


def test_a_frozen_extractor_is_refused():
    model = make_model(PPO)
    model.policy.features_extractor.requires_grad_(False)
    with pytest.raises(ValueError, match="is frozen"):
        model.learn(16, RobustTrainingCallback(front_end=False))


def test_a_resumed_run_goes_on_waiting(tmp_path):
    first, second, checkpoint = (
        RobustTrainingCallback(front_end=False),
        RobustTrainingCallback(front_end=False),
        Checkpoint(tmp_path),
    )
    checkpoint.save(make_model(A2C).learn(32, first), [first], {})
    checkpoint.restore(model := A2C.load(checkpoint.path, noise_envs()), [second])
    assert model.learn(32, second, reset_num_timesteps=False).logger.name_to_value["train/robust_phase"] == 0


def test_network_randomization_can_wait_for_the_return_too():
    shares = []
    for env in (noise_envs(), make_vec_env(SideEnv, 8)):
        model = PPO("CnnPolicy", env, 3e-3, 8, 16, 2, policy_kwargs=extractor_kwargs(RandomNetworkExtractor), seed=0)
        model.learn(100 * env.num_envs, callback := NetworkRandomizationCallback(warmup="auto"))
        shares.append(callback._next_clean_prob())
    assert shares[0] > 0.95 and shares[1] < 0.5


def test_what_it_cannot_train_is_refused_with_the_reason():
    for model, reason in [
        (TRPO("CnnPolicy", NoiseEnv()), "TRPO backpropagates"),
        (pixel_model(DrQv2, strong_augmentation="overlay"), "second passes already"),
        (PPO("MlpPolicy", "CartPole-v1"), "need an image"),
    ]:
        with pytest.raises(ValueError, match=reason):
            model.learn(1, RobustTrainingCallback(front_end=False))
    with pytest.raises(ValueError, match="colour"):
        RobustTrainingCallback("colour")
    with pytest.raises(ValueError, match="at least one"):
        RobustTrainingCallback([], front_end=False)


@pytest.mark.parametrize(
    ("against", "expected"),
    [
        ("color", {"Recolor", "MixedConvolution"}),
        (["lighting", "background"], {"Lighting", "Background"}),
        (["camera", "noise"], {"Camera", "Blur", "Noise", "JPEG"}),
    ],
)
def test_only_the_changes_that_were_asked_for_are_made(against, expected):
    steps = build(RobustTrainingCallback(against, front_end=False).callbacks[0].augmentation, 3, np.random.default_rng(0))
    assert {type(part).__name__ for part in parts_of(steps)} - {"OneOf", "Compose"} == expected


def maturity_after(means, noise=1.0, seed=0, progress=1.0):
    """One episode ends at each step."""
    curve = LearningCurve()
    for reward in np.random.default_rng(seed).normal(means, noise):
        curve.add(np.array([reward]), np.array([True]))
    return curve.maturity(progress)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, 0), (100, -5000)])
def test_the_phase_follows_the_shape_of_the_learning_curve_in_any_units(scale, offset):
    def phase(*levels, seed=0):
        means = np.interp(np.linspace(0, 1, 2000), np.linspace(0, 1, len(levels)), levels)
        return maturity_after(offset + scale * means, scale, seed)

    assert max(phase(0, 0, seed=seed) for seed in range(10)) < 0.02  # Nothing learned
    assert phase(0, 0, 0, 0, 0, 3) < 0.02  # Taking off
    assert 0.02 < phase(0, 10) < 0.2  # Climbing steadily
    assert phase(0, 0, 3, 3, 3, 3) > 0.8  # Settled
    assert phase(0, 0, 3, 3, 3, -3) < 0.02  # Falling
    assert phase(0, -3) == 0


@pytest.mark.parametrize(("gain", "progress", "expected"), [(1.2, 0.3, 0.1), (1.2, 0.65, 0.55), (1.2, 0.9, 1), (4, 0.3, 1)])
def test_a_small_gain_counts_as_a_pause_until_late_in_the_run(gain, progress, expected):
    means = np.repeat([0, gain], [1000, 4000])
    assert maturity_after(means, progress=progress) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("latest_noise", "expected"), [(0.2, 1), (0.6, 0.1)])
def test_a_return_that_has_become_reliable_is_no_pause_however_erratic_its_start(latest_noise, expected):
    means, noise = np.repeat([[0, 1], [1, latest_noise]], [1000, 4000], axis=0).T
    assert maturity_after(means, noise, progress=0.3) == pytest.approx(expected, abs=0.01)


def test_returns_without_noise_reach_the_full_phase():
    assert maturity_after([0] * 5 + [1] * 15, noise=0, progress=0.1) == 1


def test_a_few_long_episodes_are_enough_to_tell():
    assert maturity_after([100] * 5 + [500] * 15, noise=30) > 0.7


class InvertedSides(gym.ObservationWrapper):
    def observation(self, observation):
        return 255 - observation


@pytest.mark.slow
@pytest.mark.parametrize("algo", [PPO, DQN])
def test_the_agent_learns_its_task_and_then_withstands_the_change(algo):
    """Where the change is an inversion, a plain agent points to the wrong side."""
    settings = (
        dict(n_steps=8, batch_size=32, n_epochs=2) if algo is PPO else dict(buffer_size=500, batch_size=16, train_freq=1)
    )
    returns = []
    for callback in (None, RobustTrainingCallback(augmentation=INVERT, front_end=False)):
        env = VecNormalize(make_vec_env(SideEnv, 8), norm_obs=False)
        model = algo("CnnPolicy", env, 3e-4, seed=0, **settings).learn(2500, callback)
        returns += [evaluate_policy(model, env, 20)[0] for env in (SideEnv(), InvertedSides(SideEnv()))]
    assert returns[0] == returns[2] == returns[3] == 1 and returns[1] < 0.5
