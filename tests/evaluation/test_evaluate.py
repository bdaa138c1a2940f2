import csv
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from scipy import stats
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_visgen import (
    CNSNExtractor,
    GeneralizationEvalCallback,
    MonteCarloPredictor,
    NetworkRandomizationCallback,
    RandomNetworkExtractor,
    evaluate_generalization,
)
from sb3_visgen.evaluation import GeneralizationResult, SplitResult
from sb3_visgen.evaluation.statistics import bootstrap_interval, interquartile_mean, mean_interval
from tests.support.models import NoiseEnv, extractor_kwargs, noise_envs, same_weights

COLLECT = "VisGen/Collect-v0"
BOX = spaces.Box(-100, 100, (1,))


class Right:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.full(len(observation), 3), None


class EchoEnv(NoiseEnv):
    """Pays the action, so that the return tells exactly what the model saw."""

    def __init__(self, space):
        super().__init__(space, BOX, length=4)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action[0]), *rest


def test_episodes_are_seeded_whatever_the_number_of_envs():
    results = [evaluate_generalization(Right(), COLLECT, 13, seed=7, n_envs=n) for n in (1, 4, 20)]
    assert list(results[0]) == ["train", "color_easy", "color_hard", "moving_background"]
    assert results[0] == results[1] == results[2]
    env, lengths = gym.make(COLLECT), []
    for seed in range(7, 20):
        env.reset(seed=seed)
        lengths.append(next(step for step in range(1, 31) if any(env.step(3)[2:4])))
    assert results[0]["color_hard"].lengths == lengths
    assert results[0]["train"].successes == [value == 1 for value in results[0]["train"].returns]


def test_short_episodes_are_not_favoured():
    venv = DummyVecEnv([partial(NoiseEnv, action_space=spaces.Discrete(4), length=length) for length in (1, 50)])
    assert evaluate_generalization(Right(), {"mine": venv}, 10)["mine"].lengths == [1, 50] * 5


def test_gap_share_and_intervals():
    rng = np.random.default_rng(0)
    seen, unseen = rng.normal(10, 1, 400), rng.normal(4, 2, 400)
    ones = [1] * 400
    result = GeneralizationResult(
        {"x": SplitResult(list(unseen), ones, [False] * 400), "train": SplitResult(list(seen), ones)}
    )
    assert result.gap("x") == pytest.approx(seen.mean() - unseen.mean())
    assert result.retained("x") == pytest.approx(unseen.mean() / seen.mean())
    assert result["train"].interval == pytest.approx(stats.norm.interval(0.95, seen.mean(), stats.sem(seen)), abs=0.01)
    assert result.gap_interval("x") == pytest.approx(stats.ttest_ind(seen, unseen).confidence_interval(), abs=0.03)
    assert result.retained_interval("x") == pytest.approx(result.retained("x") + np.array([-0.02, 0.02]), abs=0.003)
    assert result["x"].success_interval == pytest.approx((0, 1.96**2 / (400 + 1.96**2)), abs=1e-5)
    assert str(result).splitlines()[0].split() == ["split", "episodes", "return", "[95%", "CI]", "success", "gap", "kept"]

    losing = GeneralizationResult({"a": SplitResult([-1.0], [1]), "b": SplitResult([-2.0], [1])})
    assert losing.retained("b") is None and losing["a"].interval is None and "kept" not in str(losing)


def test_interquartile_mean_is_bootstrapped_by_task():
    assert interquartile_mean([0, 1, 2, 3], [4, 5, 6, 1000]) == 3.5
    # Each task is constant, so only mixing tasks in a resample could widen the interval.
    assert bootstrap_interval([[0] * 4, [10] * 4], interquartile_mean) == (5, 5) != mean_interval([0] * 4 + [10] * 4)


def test_files(tmp_path):
    result = evaluate_generalization(Right(), {"train": gym.make(COLLECT), "=1+1": gym.make(COLLECT)}, 5)
    result.save(tmp_path / "r.json")
    result.save(tmp_path / "r.csv")
    assert GeneralizationResult.load(tmp_path / "r.json") == result
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert rows[1]["split"] == "'=1+1" and float(rows[1]["return"]) == result["=1+1"].mean
    (tmp_path / "r.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match=r"r\.json.*format is 2"):
        GeneralizationResult.load(tmp_path / "r.json")


RGB = spaces.Box(0, 255, (36, 36, 3), np.uint8)
VECTOR = spaces.Box(3, 9, (4,))
PIPELINES = {
    "transposed": (RGB, lambda venv: venv),
    "stacked": (RGB, lambda venv: VecFrameStack(venv, 3)),
    "transposed, then stacked": (RGB, lambda venv: VecFrameStack(VecTransposeImage(venv), 2)),
    "normalised, then stacked": (VECTOR, lambda venv: VecFrameStack(VecNormalize(venv), 2)),
    "stacked, then normalised": (VECTOR, lambda venv: VecNormalize(VecFrameStack(venv, 2))),
    "normalised image": (RGB, lambda venv: VecNormalize(VecTransposeImage(venv))),
    "rewards normalised": (RGB, lambda venv: VecNormalize(venv, norm_obs=False)),
    "dict": (spaces.Dict(a=RGB, b=VECTOR), lambda venv: VecFrameStack(VecNormalize(venv, norm_obs_keys=["b"]), 2)),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_training_pipeline_is_carried_over(pipeline, tmp_path):
    space, wrap = PIPELINES[pipeline]
    policy = "MultiInputPolicy" if pipeline == "dict" else "MlpPolicy"
    model = PPO(policy, wrap(make_vec_env(partial(EchoEnv, space))), n_steps=16, batch_size=16, n_epochs=1, seed=0).learn(16)
    statistics = model.get_vec_normalize_env()
    if statistics:
        statistics.training = False
        statistics.save(tmp_path / "statistics.pkl")
    model.save(tmp_path / "model")

    model.env.seed(5)
    obs = model.env.reset()
    for _ in range(4):
        obs, _, _, infos = model.env.step(model.predict(obs, deterministic=True)[0])
    expected = pytest.approx([infos[0]["episode"]["r"]], abs=1e-5)

    def returns(model, env, **kwargs):
        return evaluate_generalization(model, {"train": env}, 1, seed=5, **kwargs)["train"].returns

    assert returns(model, EchoEnv(space)) == expected
    assert returns(model, make_vec_env(partial(EchoEnv, space))) == expected
    wrapped = wrap(DummyVecEnv([partial(EchoEnv, space)]))
    assert returns(model, wrapped) == expected and (not statistics or wrapped.norm_reward)
    assert (
        returns(PPO.load(tmp_path / "model"), EchoEnv(space), vec_normalize=statistics and tmp_path / "statistics.pkl")
        == expected
    )
    if "stacked" in pipeline and statistics:
        with pytest.raises(ValueError, match="vec_normalize"):
            returns(PPO.load(tmp_path / "model"), EchoEnv(space))


def test_gymnasium_s_stack_is_carried_over():
    def stacked():
        return gym.wrappers.FrameStackObservation(EchoEnv(VECTOR), 3)

    result = evaluate_generalization(PPO("MlpPolicy", stacked()), {"stacked": stacked, "bare": EchoEnv(VECTOR)}, 2)
    assert result["stacked"] == result["bare"]


@pytest.mark.parametrize(
    ("envs", "message"),
    [
        ({"a": NoiseEnv(spaces.Box(0, 255, (3, 40, 40), np.uint8))}, r"\(3, 36, 36\).*\(3, 40, 40\)"),
        ({"a": NoiseEnv(spaces.Box(0, 1, (3, 36, 36)))}, "uint8.*float32"),
        ({"a": NoiseEnv(action_space=BOX)}, "acts in Discrete"),
        ({"a": "CartPole-v1"}, "Expected a Gymnasium env"),
        ({}, "dict of names"),
        ("VisGen/Colect-v0", "not an environment of sb3_visgen.*VisGen/Collect-v0"),
    ],
)
def test_mismatches_are_named(envs, message):
    with pytest.raises(ValueError, match=message):
        evaluate_generalization(PPO("CnnPolicy", NoiseEnv()), envs)


@pytest.mark.parametrize("mc", [False, True])
def test_recurrent_state_is_kept_within_episodes_only(mc):
    kwargs = extractor_kwargs(RandomNetworkExtractor)
    model = RecurrentPPO("MlpLstmPolicy", EchoEnv(VECTOR), policy_kwargs=kwargs, seed=0)
    model.policy.action_net.weight.data *= 1000
    predictor = MonteCarloPredictor(model, clean_prob=1.0) if mc else model
    env, state, total = EchoEnv(VECTOR), None, 0
    obs, _ = env.reset(seed=11)
    for _ in range(4):
        action, state = model.predict(obs, state, deterministic=True)
        obs, reward, *_ = env.step(action)
        total += reward
    assert evaluate_generalization(predictor, {"a": env}, 2, seed=10)["a"].returns[1] == pytest.approx(total, rel=1e-4)


def test_action_masks_are_used():
    class OneAllowed(NoiseEnv):
        def action_masks(self):
            return np.array([False, False, True])

        def step(self, action):
            assert action == 2
            return super().step(action)

    assert (
        evaluate_generalization(MaskablePPO("CnnPolicy", OneAllowed()), {"a": OneAllowed()}, 3, False)["a"].lengths == [5] * 3
    )


@pytest.mark.parametrize("algo", [PPO, DQN, SAC])
@pytest.mark.slow
def test_the_callback_logs_and_does_not_change_training(algo, tmp_path):
    space = BOX if algo is SAC else None

    def train(*callbacks):
        kwargs = dict(n_steps=8) if algo is PPO else dict(buffer_size=50, learning_starts=4)
        policy_kwargs = extractor_kwargs(CNSNExtractor, randomization=True, features_dim=8)
        venv = VecNormalize(noise_envs(action_space=space), norm_obs=False)
        model = algo("CnnPolicy", venv, batch_size=4, policy_kwargs=policy_kwargs, seed=0, **kwargs)
        model.set_logger(configure(str(tmp_path), ["csv"]))
        return model.learn(32, [NetworkRandomizationCallback(warmup=None, redraw_interval=8), *callbacks]).policy

    envs = {name: NoiseEnv(action_space=space) for name in ("train", "other")}
    callbacks = [GeneralizationEvalCallback(envs, 5, 2, mc_samples, deterministic=False) for mc_samples in (0, 2)]
    assert same_weights(train(), train(*callbacks))
    assert list(callbacks[0].results) == [10, 20, 30]
    assert {"eval/train/mean_reward", "eval/other/gap"} <= set(
        (tmp_path / "progress.csv").read_text().splitlines()[0].split(",")
    )


def test_the_callback_refuses_the_training_env():
    env = NoiseEnv()
    with pytest.raises(ValueError, match="is the training env"):
        PPO("CnnPolicy", env).learn(1, GeneralizationEvalCallback({"train": env}))


@pytest.mark.slow
def test_results_record_the_data_source(require):
    require("VisGen/DMC-pendulum-swingup-v0")
    small = dict(image_size=36, action_repeat=500, fast_render=True)
    model = PPO("CnnPolicy", gym.make("VisGen/DMC-pendulum-swingup-v0", **small), n_steps=64)
    result = evaluate_generalization(model, "VisGen/DMC-pendulum-swingup-v0", 1, env_kwargs=small)
    assert result["color_hard"].data_source == "generated colours" and "default photos" in str(result)
