# PPO with Network Randomization.
# A policy's arguments are in its name, so that -optimize keeps them. Write 0.5 as 5e-1 there.

# Your own env: a starting point, not tuned
default: &default
  policy: sb3_visgen.policies.VisGenPolicy(randomization=True)
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 3
  learning_rate: 0.00025
  ent_coef: 0.01
  callback:
    - sb3_visgen.NetworkRandomizationCallback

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

# Procgen's easy protocol, and the method's published settings
VisGen/Procgen-bigfish-v0: &procgen
  policy: sb3_visgen.policies.VisGenPolicy(backbone='impala', randomization={'residual':False})
  n_timesteps: 25_000_000
  n_envs: 64
  n_steps: 256
  batch_size: 2048
  n_epochs: 3
  learning_rate: 0.0005
  gamma: 0.999
  gae_lambda: 0.95
  clip_range: 0.2
  ent_coef: 0.01
  vf_coef: 0.25
  max_grad_norm: 0.5
  normalize: {norm_obs: false, norm_reward: true}
  vec_env_wrapper: sb3_visgen.envs.native_pool
  callback:
    - sb3_visgen.NetworkRandomizationCallback: {fm_coef: 0.002, clean_prob: 0.1, warmup: null, per_env: false}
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

# Appendix C of the Network Randomization paper
VisGen/CoinRun-Small-v0: &coinrun
  <<: *procgen
  policy: sb3_visgen.policies.VisGenPolicy(backbone='impala', randomization={'residual':False,'mask':(0,0,13,26)})
  n_timesteps: 100_000_000
  n_envs: 32
  batch_size: 1024
  normalize: false
VisGen/CoinRun-Large-v0: *coinrun

# The same settings. The budget is ours.
VisGen/Maze-v0:
  policy: sb3_visgen.policies.VisGenPolicy(backbone='impala', randomization={'residual':False})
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
  callback:
    - sb3_visgen.NetworkRandomizationCallback: {fm_coef: 0.002, clean_prob: 0.1, warmup: null, per_env: false}

# Appendix J: two tanh networks of 64x64. The other settings are ours.
VisGen/CartPole-Dynamics-v0:
  policy: sb3_visgen.policies.VisGenPolicy(share_features_extractor=False, randomization=True)
  n_timesteps: 300_000
  n_envs: 8
  n_steps: 128
  batch_size: 256
  n_epochs: 10
  learning_rate: 0.0003
  callback:
    - sb3_visgen.NetworkRandomizationCallback: {fm_coef: 0.0, clean_prob: 0.0, warmup: null, per_env: false}
