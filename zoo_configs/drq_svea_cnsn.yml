# DrQ with SVEA (overlay) and CNSN.
# Generated from config_tables/ by `make configs`.

# Your own env: the settings of DMC-GB
default: &default
  policy: CnnPolicy
  n_timesteps: 500_000
  buffer_size: 500_000
  learning_starts: 1000
  initial_updates: 1000
  batch_size: 128
  learning_rate: 0.001
  gamma: 0.99
  tau: 0.01
  encoder_tau: 0.05
  train_freq: 1
  n_steps: 1
  augmentation: shift
  strong_augmentation: overlay
  policy_kwargs: {features_extractor_kwargs: {cnsn: true}}
  callback: [sb3_visgen.CNSNStrengthCallback]

# The action repeat is 8 for cartpole and 4 for the others
VisGen/DMC-walker-walk-v0: &dmc
  policy: CnnPolicy
  n_timesteps: 500_000
  buffer_size: 500_000
  learning_starts: 1000
  initial_updates: 1000
  batch_size: 128
  learning_rate: 0.001
  gamma: 0.99
  tau: 0.01
  encoder_tau: 0.05
  train_freq: 1
  n_steps: 1
  augmentation: shift
  strong_augmentation: overlay
  augment_next: false
  policy_kwargs: {features_extractor_kwargs: {cnsn: true, published: true}}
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
  n_timesteps: 10_000
  buffer_size: 50_000
  initial_updates: 0
  batch_size: 32
  learning_rate: 0.0005
  gamma: 0.9
  tau: 0.05
  n_steps: 3
  augmentation: {shift: {pad: 2}}
  n_envs: 4
  initial_ent_coef: 0.02
  policy_kwargs: {net_arch: [256, 256], features_extractor_kwargs: {cnsn: true}}
