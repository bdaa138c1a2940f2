"""Which states are collected, and what the loss makes of the teacher's outputs for them."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_visgen import robustify
from sb3_visgen.augmentations import Augmentation
from tests.support.models import ACTIONS, IMAGE, NoiseEnv, noise_envs

SMALL_IMAGE = spaces.Box(0, 255, (3, 16, 16), np.uint8)
INVERT = {"inversion": {"p": 1}}
QUICK = dict(
    front_end=False, augmentation=INVERT, batch_size=8, n_states=32, n_eval_episodes=0, progress_bar=False, bfloat16=False
)


def linear(env, algo=PPO, **kwargs):
    return algo("MlpPolicy", env, policy_kwargs={"net_arch": []}, seed=0, **kwargs)


def losses_of(teacher, env, **options):
    """Those of a copy that does not learn."""
    losses = []
    options = QUICK | dict(learning_rate=0, callback=lambda variables, _: not losses.append(variables["loss"])) | options
    robustify(teacher, env, 4, **options)
    return losses


def action_losses(low, high, algo=PPO, gain=1.0):
    env = NoiseEnv(SMALL_IMAGE, spaces.Box(np.float32(low), np.float32(high), (2,)))
    teacher = linear(env, algo, **{"buffer_size": 1} if algo is SAC else {})
    (teacher.policy.actor.mu if algo is SAC else teacher.policy.action_net).weight.data *= gain
    for name, weights in teacher.policy.named_parameters():
        if name.startswith(("value_net", "critic", "actor.log_std")):
            weights.data.zero_()
    return losses_of(teacher, env)


@pytest.mark.parametrize(("low", "high"), [(-100, 100), (-1, 1e9), (np.finfo("f").min, np.finfo("f").max)])
def test_loose_bounds_do_not_change_the_action_loss(low, high):
    assert action_losses(low, high) == pytest.approx(usual := action_losses(-1, 1), rel=1e-4) and min(usual) > 0.01


def test_a_squashed_teacher_that_uses_little_of_its_range_counts_as_much():
    assert action_losses(-100, 100, SAC, gain=0.001) == pytest.approx(action_losses(-1, 1, SAC, gain=0.1), rel=0.02)


def test_a_part_of_the_action_between_equal_bounds_is_left_out():
    assert all(0 < one < both for one, both in zip(action_losses([-1, 2], [1, 2]), action_losses(-1, 1), strict=True))


def test_only_the_actions_that_a_mask_allows_are_compared():
    env = NoiseEnv(SMALL_IMAGE)
    teacher = linear(env, MaskablePPO)
    teacher.policy.value_net.weight.data.zero_()
    teacher.policy.action_net.weight.data[:2] = 0
    teacher.policy.action_net.weight.data[2] *= 300
    assert min(losses_of(teacher, env)) > 0.01
    env.action_masks = lambda: np.array([True, True, False])
    assert max(losses_of(teacher, env)) < 1e-6


class Clock(NoiseEnv):
    """Its picture is the number of the step."""

    def __init__(self, length):
        super().__init__(SMALL_IMAGE, length=length)

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0] * 0, {}

    def step(self, action):
        image, *rest = super().step(action)
        return np.full_like(image, self.steps), *rest


@pytest.mark.parametrize("length", [3, 40])
def test_many_envs_do_not_crowd_out_the_ends_of_episodes(length):
    seen = set()

    class Recorder(Augmentation):
        def transform(self, x, draws):
            seen.update((255 * x).round().flatten().tolist())
            return x

    venv = DummyVecEnv([lambda: Clock(length)] * 16)
    losses_of(linear(venv), venv, augmentation=Recorder(), n_states=160, batch_size=256)
    assert seen == set(range(length))


def test_states_that_cannot_fit_are_refused_before_any_episode():
    env = NoiseEnv(SMALL_IMAGE)
    with pytest.raises(MemoryError, match="n_states"):
        robustify(linear(env), env, n_states=10**12)
    assert env.steps == 0


def test_a_teacher_that_has_lost_its_statistics_is_refused(tmp_path):
    space = spaces.Dict(image=IMAGE, joints=spaces.Box(100, 200, (2,)))
    venv = VecNormalize(noise_envs(observation_space=space), norm_obs_keys=["joints"])
    model = PPO("MultiInputPolicy", venv, n_steps=8, batch_size=16).learn(16)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="`vec_normalize`"):
        robustify(PPO.load(tmp_path / "model"), NoiseEnv(space), 1, **QUICK)
    with pytest.raises(ValueError, match="another VecNormalize"):
        robustify(model, NoiseEnv(space), 1, student=PPO("MultiInputPolicy", NoiseEnv(space)), **QUICK)


def test_a_teacher_on_states_acts_under_its_own_statistics_and_not_the_student_s():
    states = VecNormalize(noise_envs(observation_space=spaces.Box(100, 200, (2,)), action_space=ACTIONS))
    teacher, seen = linear(states, n_steps=8, batch_size=16).learn(16), []
    teacher.policy.features_extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    venv = VecNormalize(noise_envs(observation_space=SMALL_IMAGE, action_space=ACTIONS))
    options = dict(student=linear(venv), teacher_observation=lambda *_: np.float32([150, 120]), n_eval_episodes=2)
    robustify(teacher, venv, 1, **QUICK | options)
    wanted = states.normalize_obs(np.float32([150, 120]))
    th.testing.assert_close(th.cat(seen).unique(dim=0), th.tensor(wanted)[None])
