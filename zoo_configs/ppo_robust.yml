# PPO with a second pass on changed images.
# Generated from config_tables/ by `make configs`.

# Your own env: a starting point, not tuned
default: &default
  policy: sb3_visgen.policies.VisGenPolicy
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 3
  learning_rate: 0.00025
  ent_coef: 0.01
  callback: [{sb3_visgen.RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}]

VisGen/Collect-v0: &collect
  <<: *default
  n_timesteps: 120_000
  n_envs: 32
  n_steps: 16
  batch_size: 128
  learning_rate: 0.0005
  ent_coef: 0.04
  gamma: 0.8
VisGen/CollectContinuous-v0: *collect

VisGen/Catch-v0: &catch
  <<: *collect
  n_timesteps: 200_000
  ent_coef: 0.01
  gamma: 0.95

# Appendix C of the Network Randomization paper. The budget is ours.
VisGen/Maze-v0: &maze
  policy: sb3_visgen.policies.VisGenPolicy(backbone='impala')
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
  callback: [{sb3_visgen.RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}]

# The same, with the paper's budget and the authors' clipped value. They also anneal the rate (see docs/differences.md).
VisGen/CoinRun-Small-v0: &coinrun
  <<: *maze
  n_timesteps: 100_000_000
  clip_range_vf: 0.2
  vec_env_wrapper: sb3_visgen.envs.native_pool
VisGen/CoinRun-Large-v0: *coinrun

# Procgen's easy protocol
VisGen/Procgen-bigfish-v0: &procgen
  <<: *maze
  n_timesteps: 25_000_000
  n_envs: 64
  batch_size: 2048
  normalize: {norm_obs: false, norm_reward: true}
  vec_env_wrapper: sb3_visgen.envs.native_pool
VisGen/Procgen-bossfight-v0: *procgen
VisGen/Procgen-caveflyer-v0: *procgen
VisGen/Procgen-chaser-v0: *procgen
VisGen/Procgen-climber-v0: *procgen
VisGen/Procgen-coinrun-v0: *procgen
VisGen/Procgen-dodgeball-v0: *procgen
VisGen/Procgen-fruitbot-v0: *procgen
VisGen/Procgen-heist-v0: *procgen
VisGen/Procgen-jumper-v0: *procgen
VisGen/Procgen-leaper-v0: *procgen
VisGen/Procgen-maze-v0: *procgen
VisGen/Procgen-miner-v0: *procgen
VisGen/Procgen-ninja-v0: *procgen
VisGen/Procgen-plunder-v0: *procgen
VisGen/Procgen-starpilot-v0: *procgen

# Appendix J: two tanh networks of 64x64 on states, where methods for images are refused. The other settings are ours.
VisGen/CartPole-Dynamics-v0: &cartpole
  policy: sb3_visgen.policies.VisGenPolicy(share_features_extractor=False)
  n_timesteps: 300_000
  n_envs: 8
  n_steps: 128
  batch_size: 256
  n_epochs: 10
  learning_rate: 0.0003
  callback: [{sb3_visgen.RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}]
