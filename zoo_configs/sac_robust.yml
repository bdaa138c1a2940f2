# SAC with a second pass on changed images.
# Generated from config_tables/ by `make configs`.

# Your own env: a starting point, not tuned
default: &default
  policy: sb3_visgen.policies.VisGenSACPolicy
  n_timesteps: 500_000
  buffer_size: 100_000
  learning_starts: 1000
  batch_size: 128
  learning_rate: 0.0003
  gamma: 0.99
  tau: 0.01
  ent_coef: auto_0.1
  replay_buffer_class: get_class_by_name('sb3_visgen.FrameStackReplayBuffer')
  callback: [{sb3_visgen.RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}]

# DMC-GB's budgets, on SB3's own SAC and NatureCNN
VisGen/DMC-walker-walk-v0: &dmc
  <<: *default
  buffer_size: 500_000
VisGen/DMC-walker-stand-v0: *dmc
VisGen/DMC-cartpole-swingup-v0: *dmc
VisGen/DMC-ball_in_cup-catch-v0: *dmc

VisGen/DMC-cheetah-run-v0: &medium
  <<: *dmc
  n_timesteps: 375_000
VisGen/DMC-walker-run-v0: *medium

# Small settings, for a CPU
VisGen/CollectContinuous-v0: &collect
  <<: *default
  policy: sb3_visgen.policies.VisGenSACPolicy(features_dim=128)
  n_timesteps: 20_000
  buffer_size: 20_000
  batch_size: 32
  gamma: 0.9
  tau: 0.05
  ent_coef: 0.02
  n_envs: 4
