import io
from contextlib import nullcontext

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_visgen import evaluate_generalization, robustify
from tests.support.models import IMAGE, NoiseEnv

VECTOR = spaces.Box(100, 200, (2,))
ROBOT = spaces.Dict(camera=IMAGE, joints=VECTOR)


def refusal(expected=True):
    return pytest.raises(ValueError, match="trained under VecNormalize") if expected else nullcontext()


def saved(model):
    model.save(file := io.BytesIO())
    return file


def bare(space):
    return DummyVecEnv([lambda: NoiseEnv(space)])


def trained(venv):
    policy = "MultiInputPolicy" if isinstance(venv.observation_space, spaces.Dict) else "MlpPolicy"
    return PPO(policy, venv, n_steps=4, batch_size=4, n_epochs=1, seed=0).learn(4)


def first_observation(model, env, **kwargs):
    """The one that evaluation shows the model."""
    seen, predict = [], model.predict
    model.predict = lambda observation, **options: seen.append(observation) or predict(observation, **options)
    evaluate_generalization(model, {"train": env}, 1, **kwargs)
    del model.predict
    return seen[0]


@pytest.mark.parametrize("normalize", [None, "rewards", "observations"])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(camera=IMAGE, joints=spaces.Box(-np.inf, np.inf, (2,))),
        spaces.Dict(joints=VECTOR),
        spaces.Dict(joints=spaces.Box(-np.inf, np.inf, (2,), np.float64)),
    ],
)
def test_an_off_policy_model_that_has_lost_its_statistics_is_refused(space, normalize):
    venv = bare(space)
    if normalize:
        venv = VecNormalize(venv, norm_obs=normalize == "observations", norm_obs_keys=["joints"])
    small = {"net_arch": [], "features_extractor_kwargs": {"cnn_output_dim": 2}}
    file = saved(DQN("MultiInputPolicy", venv, buffer_size=8, policy_kwargs=small, seed=0).learn(4))
    with refusal(normalize == "observations"):
        evaluate_generalization(DQN.load(file), {"train": NoiseEnv(space)}, 1)


@pytest.mark.parametrize("norm_obs", [False, True])
@pytest.mark.parametrize("space", [IMAGE, spaces.Box(100, 200, (2,), np.float64)])
def test_an_on_policy_model_is_refused_only_if_its_observations_may_have_been_normalised(space, norm_obs):
    file = saved(trained(VecNormalize(bare(space), norm_obs=norm_obs)))
    with refusal(norm_obs):
        evaluate_generalization(PPO.load(file), {"train": NoiseEnv(space)}, 1)


def test_an_env_without_the_statistics_does_not_stand_in_for_them():
    model = trained(VecNormalize(bare(VECTOR)))
    file = saved(model)
    for training_env, env in [
        (None, VecNormalize(bare(VECTOR))),
        (bare(VECTOR), bare(VECTOR)),
        (VecNormalize(bare(VECTOR)), bare(VECTOR)),
    ]:
        with refusal():
            evaluate_generalization(PPO.load(file, training_env), {"train": env}, 1)
    expected = first_observation(model, bare(VECTOR))
    assert np.abs(expected).max() <= 10
    np.testing.assert_array_equal(first_observation(model, VecNormalize(bare(VECTOR), norm_obs=False)), expected)
    # Once it has learned without them, it needs none.
    assert first_observation(PPO.load(file, bare(VECTOR)).learn(4), bare(VECTOR)).min() >= 100


@pytest.mark.filterwarnings("ignore:The (check|seen return)")
def test_a_user_can_say_that_only_rewards_were_normalised_and_a_robust_copy_remembers():
    model = PPO.load(saved(trained(VecNormalize(bare(ROBOT), norm_obs=False))))
    quick = dict(gradient_steps=1, batch_size=2, n_states=4, n_eval_episodes=1, against="color", progress_bar=False)
    with refusal():
        robustify(model, NoiseEnv(ROBOT), **quick)
    assert first_observation(model, NoiseEnv(ROBOT), vec_normalize="none")["joints"].min() >= 100
    robust = PPO.load(saved(robustify(model, NoiseEnv(ROBOT), vec_normalize="none", **quick)))
    assert first_observation(robust, NoiseEnv(ROBOT))["joints"].min() >= 100


def test_a_subclass_of_vec_normalize_keeps_its_own_rule():
    class OnlyScales(VecNormalize):
        def _normalize_obs(self, obs, obs_rms):
            return obs / obs_rms.mean

    model = trained(OnlyScales(bare(VECTOR)))
    expected = first_observation(PPO("MlpPolicy", bare(VECTOR)), bare(VECTOR)) / model.get_env().obs_rms.mean
    assert np.allclose(first_observation(model, bare(VECTOR)), expected)
