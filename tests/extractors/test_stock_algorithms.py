"""Every stock algorithm that takes an extractor, with both methods. ARS takes none."""

import numpy as np
import pytest
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_visgen import CNSNExtractor, NetworkRandomizationCallback, RandomNetworkExtractor
from tests.support.models import IMAGE, SideEnv, extractor_kwargs, run_python

pytestmark = pytest.mark.slow
ON_POLICY = dict(n_steps=8, batch_size=32, n_epochs=2, learning_rate=1e-3)
OFF_POLICY = dict(buffer_size=1000, learning_starts=100, batch_size=16, train_freq=1, learning_rate=1e-3)
ACTOR_CRITIC = OFF_POLICY | dict(ent_coef=0.05)
SETUPS = {
    A2C: dict(n_steps=4),
    PPO: ON_POLICY,
    MaskablePPO: ON_POLICY,
    RecurrentPPO: ON_POLICY,
    TRPO: dict(n_steps=16, batch_size=64, n_critic_updates=1, cg_max_steps=3, target_kl=0.05),
    DQN: OFF_POLICY,
    QRDQN: OFF_POLICY,
    DDPG: OFF_POLICY | dict(learning_rate=3e-4),
    TD3: OFF_POLICY,
    SAC: ACTOR_CRITIC,
    TQC: ACTOR_CRITIC,
    CrossQ: ACTOR_CRITIC | dict(policy_delay=1),
}
OBS = np.random.default_rng(0).integers(256, size=(16, *IMAGE.shape), dtype=np.uint8)

RELOAD = """
import sys, warnings, pathlib, numpy as np, sb3_contrib, stable_baselines3, torch
warnings.filterwarnings("error", message=".*probably loading")
obs = np.load(sys.argv[1])
for path in map(pathlib.Path, sys.argv[2:]):
    algo = getattr(stable_baselines3, path.stem, None) or getattr(sb3_contrib, path.stem)
    policy = algo.load(path).policy
    actions, _ = policy.predict(obs, deterministic=True)
    np.savez(path.with_suffix(".npz"), weights=policy.parameters_to_vector(), actions=actions)
"""


def make_model(algo, extractor, seed=0):
    continuous = algo in (DDPG, TD3, SAC, TQC, CrossQ)
    env = make_vec_env(SideEnv, 4, seed=0, env_kwargs={"continuous": continuous})
    policy_kwargs = extractor_kwargs(extractor, features_dim=32) | ({"net_arch": [64]} if continuous else {})
    policy = {RecurrentPPO: "CnnLstmPolicy", CrossQ: "MlpPolicy"}.get(algo, "CnnPolicy")
    if algo is RecurrentPPO:
        policy_kwargs["lstm_hidden_size"] = 32
    return algo(policy, env, policy_kwargs=policy_kwargs, seed=seed, **SETUPS[algo])


AT_ONCE = dict(warmup=None, redraw_interval=16)


def learn(model, steps):
    callback = None
    if model.policy_kwargs["features_extractor_class"] is RandomNetworkExtractor:
        callback = NetworkRandomizationCallback(**{"fm_coef": 0.0} if isinstance(model, TRPO) else {}, **AT_ONCE)
    return model.learn(steps, callback, reset_num_timesteps=False)


@pytest.mark.parametrize("extractor", [CNSNExtractor, RandomNetworkExtractor])
@pytest.mark.parametrize("algo", SETUPS)
def test_learns(algo, extractor):
    """Over 60 episodes a blind policy scores 0 ± 0.13."""
    for seed in range(4):
        model = make_model(algo, extractor, seed)
        env = make_vec_env(SideEnv, 20, seed=1, env_kwargs={"continuous": model.action_space.shape == (1,)})
        for _ in range(30):
            if evaluate_policy(learn(model, 256), env, 60)[0] > 0.7:
                return
            # The tanh of a deterministic actor can saturate on one side for good. Only that earns another seed.
            if algo in (DDPG, TD3) and abs(model.predict(env.reset())[0].mean()) > 0.9999:
                break
        else:
            break
    pytest.fail(f"It did not learn with seed {seed}.")


@pytest.mark.parametrize("extractor", [CNSNExtractor, RandomNetworkExtractor])
def test_reloads_in_a_fresh_process(extractor, tmp_path):
    models = {tmp_path / f"{algo.__name__}.zip": learn(make_model(algo, extractor), 112) for algo in SETUPS}
    for path, model in models.items():
        model.save(path)
    np.save(tmp_path / "obs.npy", OBS)
    run_python("-c", RELOAD, tmp_path / "obs.npy", *models)
    for path, model in models.items():
        reloaded = np.load(path.with_suffix(".npz"))
        np.testing.assert_array_equal(reloaded["weights"], model.policy.parameters_to_vector())
        np.testing.assert_allclose(reloaded["actions"], model.policy.predict(OBS, deterministic=True)[0], atol=1e-6)
