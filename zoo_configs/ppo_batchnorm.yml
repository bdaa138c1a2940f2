# PPO with BatchNorm.
# A policy's arguments are in its name, so that -optimize keeps them. Write 0.5 as 5e-1 there.

# Your own env: a starting point, not tuned
default: &default
  policy: sb3_visgen.policies.VisGenPolicy(batch_norm=True)
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 3
  learning_rate: 0.00025
  ent_coef: 0.01

VisGen/Collect-v0: &collect
  <<: *default
  n_timesteps: 120_000
  n_envs: 32
  n_steps: 16
  batch_size: 128
  learning_rate: 0.0005
  gamma: 0.8
  ent_coef: 0.04
VisGen/CollectContinuous-v0: *collect

# Appendix C of the Network Randomization paper
VisGen/CoinRun-Small-v0: &coinrun
  policy: sb3_visgen.policies.VisGenPolicy(backbone='impala', batch_norm=True)
  n_timesteps: 100_000_000
  n_envs: 32
  n_steps: 256
  batch_size: 1024
  n_epochs: 3
  learning_rate: 0.0005
  gamma: 0.999
  gae_lambda: 0.95
  clip_range: 0.2
  ent_coef: 0.01
  vf_coef: 0.25
  max_grad_norm: 0.5
  normalize: false
  vec_env_wrapper: sb3_visgen.envs.native_pool
VisGen/CoinRun-Large-v0: *coinrun

# The same settings. The budget is ours.
VisGen/Maze-v0:
  policy: sb3_visgen.policies.VisGenPolicy(backbone='impala', batch_norm=True)
  n_timesteps: 20_000_000
  n_envs: 32
  n_steps: 256
  batch_size: 1024
  n_epochs: 3
  learning_rate: 0.0005
  gamma: 0.999
  gae_lambda: 0.95
  clip_range: 0.2
  ent_coef: 0.01
  vf_coef: 0.25
  max_grad_norm: 0.5
  normalize: false
