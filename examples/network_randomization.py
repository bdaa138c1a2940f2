"""Network Randomization on stock PPO, then clean and Monte Carlo inference."""

import sys

from stable_baselines3 import PPO

from sb3_visgen import MonteCarloPredictor, NetworkRandomizationCallback, RandomNetworkExtractor, evaluate_generalization
from sb3_visgen.envs import make_vec_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 120_000
env = make_vec_env("VisGen/Collect-v0", n_envs=32)
settings = dict(n_steps=16, batch_size=128, n_epochs=3, learning_rate=5e-4, gamma=0.8, ent_coef=0.04, seed=0)

model = PPO("CnnPolicy", env, policy_kwargs=dict(features_extractor_class=RandomNetworkExtractor), **settings)
model.learn(steps, callback=NetworkRandomizationCallback())
for predictor in (model, MonteCarloPredictor(model, n_samples=10)):
    print(evaluate_generalization(predictor, "VisGen/Collect-v0", n_eval_episodes=20), end="\n\n")
