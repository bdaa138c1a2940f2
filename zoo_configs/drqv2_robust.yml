# DrQ-v2 with a second pass on changed images.
# Generated from config_tables/ by `make configs`.

# Your own env: the published settings
default: &default
  policy: CnnPolicy
  n_timesteps: 250_000
  buffer_size: 1_000_000
  learning_starts: 2000
  batch_size: 256
  learning_rate: 0.0001
  gamma: 0.99
  tau: 0.01
  train_freq: 2
  n_steps: 3
  exploration_steps: 100_000
  augmentation: shift
  callback: [{sb3_visgen.RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}]

# 500k frames
VisGen/DMC-cartpole-swingup-v0: &dmc
  <<: *default
  env_kwargs: {action_repeat: 2}
VisGen/DMC-ball_in_cup-catch-v0: *dmc

VisGen/DMC-walker-walk-v0: &walker
  <<: *dmc
  batch_size: 512
  n_steps: 1
VisGen/DMC-walker-stand-v0: *walker

# 1.5M frames
VisGen/DMC-cheetah-run-v0: &cheetah_run
  <<: *dmc
  n_timesteps: 750_000
  exploration_steps: 500_000

VisGen/DMC-walker-run-v0: &walker_run
  <<: *walker
  n_timesteps: 750_000
  exploration_steps: 500_000

# Pass --eval-freq -1, unless a second server runs the evaluation
VisGen/Carla-Highway-v0: &carla
  <<: *default
  n_timesteps: 200_000
  buffer_size: 100_000
  learning_starts: 100
  batch_size: 128
  train_freq: 1
  n_steps: 1
  augmentation: {shift: {n_views: 3}}

# Small settings, for a CPU
VisGen/CollectContinuous-v0: &collect
  <<: *default
  n_timesteps: 12_000
  buffer_size: 50_000
  learning_starts: 1000
  batch_size: 32
  learning_rate: 0.0005
  gamma: 0.9
  tau: 0.05
  train_freq: 1
  exploration_steps: 4000
  augmentation: {shift: {pad: 1}}
  n_envs: 4
  env_kwargs: {image_size: 32}
  exploration_final_std: 0.3
  policy_kwargs: {net_arch: [256, 256]}
