"""Whatever SB3's `evaluate_policy` accepts scores the same here, unless its units or values would make the score wrong."""

import io
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize, VecTransposeImage

from sb3_visgen import GeneralizationEvalCallback, evaluate_generalization
from sb3_visgen.envs import shifted_envs
from tests.support.models import NoiseEnv
from tests.support.pools import Pool, PoolVecEnv, PoolWrapper

pytestmark = pytest.mark.filterwarnings("ignore:.*(render_mode|Monitor|Treating image space|cannot be seeded)")
RGB = spaces.Box(0, 255, (16, 16, 3), np.uint8)
GRID = [
    "train",
    *(
        f"{shift}_{level}"
        for shift in ("color", "lighting", "noise", "blur", "overlay", "objects", "bump")
        for level in (0.3, 0.6, 1)
    ),
]


class Echo(NoiseEnv):
    """Pays the action, so that the return tells what the model saw. It may declare another space than it draws from."""

    def __init__(self, space=RGB, declared=None, actions=None):
        super().__init__(space, actions or spaces.Box(-100, 100, (1,)), length=3)
        self.source, self.observation_space = self.observation_space, declared or space

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        if seed is not None:
            self.source.seed(seed)
        return self.source.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.source.sample(), float(np.sum(action)), False, self.steps >= self.length, {}


def agent(env, learn=False, **kwargs):
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    model = PPO(policy, env, n_steps=2, batch_size=2, n_epochs=1, seed=0, policy_kwargs={"net_arch": [], **kwargs})
    return model.learn(2) if learn else model


def reloaded(model):
    model.save(file := io.BytesIO())
    return PPO.load(file)


def score(model, env, n_episodes=1, **kwargs):
    return evaluate_generalization(model, {"train": env}, n_episodes, seed=0, **kwargs)["train"].mean


def sb3_score(model, env, n_episodes=1):
    if isinstance(env, gym.Env):
        (env := DummyVecEnv([lambda: env])).seed(0)
    return pytest.approx(evaluate_policy(model, env, n_episodes)[0], rel=1e-4, abs=1e-6)


ADAPTERS = {
    "wrapper": lambda: VecMonitor(PoolWrapper(Pool(Echo))),
    "VecEnv": lambda: PoolVecEnv(Pool(Echo)),
    "transposed": lambda: VecTransposeImage(VecMonitor(PoolWrapper(Pool(Echo)))),
}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_adapters_around_native_pools(adapter):
    model, make = agent(Echo()), ADAPTERS[adapter]
    expected = sb3_score(model, make(), 4)
    for envs in (make, shifted_envs(make, ["color"], [1]), shifted_envs(make(), ["color"], [1])):
        result = evaluate_generalization(model, envs, 4)
        assert result["train"].mean == expected != result["color_1"].mean


def test_an_id_an_env_a_vec_env_and_their_factories_get_the_shift_grid():
    gym.register("Echo-v0", Echo)
    model, vectorised = agent(Echo()), partial(DummyVecEnv, [Echo] * 2)
    expected = evaluate_generalization(model, shifted_envs(Echo), 2)
    assert (
        list(expected) == GRID and len({split.mean for split in expected.values()}) >= 21
    )  # The weakest blur is no change at 16x16.
    for envs in ("Echo-v0", shifted_envs("Echo-v0"), Echo(), Echo, vectorised(), vectorised):
        result = evaluate_generalization(model, envs, 2)
        assert [split.returns for split in result.values()] == [pytest.approx(s.returns, abs=1e-5) for s in expected.values()]


def test_an_env_without_an_image_is_played_as_it_is():
    with pytest.warns(UserWarning, match="no image to shift"):
        assert list(evaluate_generalization(agent(gym.make("CartPole-v1")), "CartPole-v1", 1)) == ["train"]


def test_the_callback_takes_one_env_but_not_the_training_env():
    agent(Echo()).learn(2, callback := GeneralizationEvalCallback(Echo(), 2, 1))
    assert list(callback.results[2]) == GRID
    for env in (Echo(), VecMonitor(PoolWrapper(Pool(Echo)))):
        with pytest.raises(ValueError, match="is the training env"):
            PPO("MlpPolicy", env).learn(2, GeneralizationEvalCallback(env))


def test_a_predictor_may_prepare_observations_for_the_model_that_it_holds():
    class Cropping:
        model = agent(Echo())

        def predict(self, observation, **kwargs):
            return self.model.predict(observation[:, 2:-2, 2:-2], **kwargs)

    large = partial(Echo, spaces.Box(0, 255, (20, 20, 3), np.uint8))
    assert score(Cropping(), large()) == sb3_score(Cropping(), large())


def test_a_users_vec_normalize_is_the_one_that_steps_and_keeps_its_statistics():
    model = agent(VecNormalize(DummyVecEnv([partial(Echo, spaces.Box(0, 9, (16, 16)))])), learn=True)
    venv = VecNormalize(DummyVecEnv([partial(Echo, spaces.Box(0, 9, (16, 16)))]))
    score(model, venv)
    assert venv.get_original_obs().max() > 8 and not venv.obs_rms.mean.any() and venv.training


def floats(high, low=0, dtype=np.float32):
    return spaces.Box(low, high, RGB.shape, dtype)


@pytest.mark.parametrize(
    ("trained", "evaluated"),
    [
        (Echo(floats(1)), Echo(floats(1, dtype=np.float64))),
        (Echo(RGB), Echo(floats(255))),
        (Echo(floats(1), declared=floats(255)), Echo(floats(1))),
        (Echo(floats(255)), Echo(floats(255), declared=floats(1))),
        (Echo(floats(1)), Echo(floats(1), declared=floats(np.inf, -np.inf))),
        (Echo(), Echo(actions=spaces.Box(-100, 100, (1,), np.float64))),
        (Echo(), gym.wrappers.ClipAction(Echo())),
    ],
)
def test_other_types_and_wrongly_declared_bounds_score_as_in_sb3(trained, evaluated):
    model = reloaded(agent(trained, learn=True))
    expected = sb3_score(model, evaluated)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert score(model, evaluated) == expected


@pytest.mark.parametrize(
    ("trained", "evaluated"),
    [(floats(255), floats(1)), (floats(1), floats(255)), (floats(1, -1), floats(1)), (RGB, floats(1))],
)
@pytest.mark.parametrize("learn", [False, True])
def test_colours_in_other_units_are_refused(trained, evaluated, learn):
    ranges = (f"from {space.low.min():g} to {space.high.max():g}" for space in (trained, evaluated))
    with pytest.raises(ValueError, match="{}, but the env gives .* {}".format(*ranges)):
        score(agent(Echo(trained), learn), Echo(evaluated))


def test_a_vector_may_have_other_bounds_but_not_other_units():
    model = agent(Echo(spaces.Box(0, 255, (5,))))
    with pytest.warns(UserWarning, match="from 0 to 255, but the env"):
        score(model, Echo(spaces.Box(0, 400, (5,))))
    with pytest.raises(ValueError, match="from 0 to 255, but the env"):
        score(model, Echo(spaces.Box(0, 1, (5,))))


@pytest.mark.parametrize(
    ("trained", "evaluated"),
    [
        (spaces.Box(-1, 1, (1,)), spaces.Box(-2, 2, (1,))),
        (spaces.Discrete(4), spaces.Discrete(18)),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 3])),
    ],
)
def test_actions_that_mean_something_else_are_refused(trained, evaluated):
    with pytest.raises(ValueError, match="The model acts in"):
        score(agent(Echo(actions=trained)), Echo(actions=evaluated))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_refused_unless_the_model_fills_them_in(value):
    class Filling(FlattenExtractor):
        def forward(self, observations):
            return super().forward(observations.nan_to_num(0, 0))

    def make():
        env = NoiseEnv(spaces.Box(0, 1, (4,)))
        return gym.wrappers.TransformObservation(env, lambda x: np.where(env.steps == 3, value, x), env.observation_space)

    with pytest.raises(ValueError, match="NaN or infinite values in 'observation'"):
        score(DQN("MlpPolicy", make(), buffer_size=1), make)
    model = DQN("MlpPolicy", make(), buffer_size=1, policy_kwargs={"features_extractor_class": Filling})
    assert score(model, make) == sb3_score(model, make())


def test_nan_weights_are_refused():
    model = DQN("MlpPolicy", NoiseEnv(), buffer_size=1)
    model.q_net.q_net[0].weight.data[0, 0] = th.nan
    with pytest.raises(ValueError, match="diverged"):
        score(model, NoiseEnv())


def collect():
    return gym.wrappers.TransformAction(
        gym.make("VisGen/CollectContinuous-v0"), lambda a: a.clip(-1, 1), spaces.Box(-9, 9, (2,))
    )


@pytest.mark.parametrize("transposed", [True, False])
def test_a_stack_with_as_many_channels_as_rows_scores_the_same_once_loaded(transposed):
    def stacked():
        venv = DummyVecEnv([collect])
        return VecFrameStack(VecTransposeImage(venv) if transposed else venv, 16)

    def first_stack(model, env):
        seen, predict = [], model.predict
        model.predict = lambda observation, **kwargs: seen.append(observation.copy()) or predict(observation, **kwargs)
        score(model, env)
        del model.predict
        return seen[0]

    model = agent(stacked())
    assert model.observation_space.shape == (48, 48, 48)
    with pytest.raises(ValueError, match="in which order the frames were stacked"):
        score(reloaded(model), collect)
    assert np.array_equal(first_stack(reloaded(model.learn(20)), collect), first_stack(model, stacked()))
