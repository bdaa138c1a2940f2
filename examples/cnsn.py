"""One changed line gives PPO CrossNorm and SelfNorm."""

import sys

from stable_baselines3 import PPO

from sb3_visgen import CNSNExtractor, evaluate_generalization
from sb3_visgen.envs import make_vec_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 120_000
env = make_vec_env("VisGen/Collect-v0", n_envs=32)
settings = dict(n_steps=16, batch_size=128, n_epochs=3, learning_rate=5e-4, gamma=0.8, ent_coef=0.04, seed=0)

model = PPO("CnnPolicy", env, policy_kwargs=dict(features_extractor_class=CNSNExtractor), **settings).learn(steps)
print(evaluate_generalization(model, "VisGen/Collect-v0", n_eval_episodes=100))
