# DQN with a second pass on changed images.
# Generated from config_tables/ by `make configs`.

# Your own env: a starting point, not tuned
default: &default
  policy: CnnPolicy
  n_timesteps: 1_000_000
  buffer_size: 100_000
  learning_starts: 10_000
  batch_size: 32
  learning_rate: 0.0001
  gamma: 0.99
  train_freq: 4
  target_update_interval: 1000
  exploration_fraction: 0.1
  exploration_final_eps: 0.05
  callback: [{sb3_visgen.RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}]

# The same for longer, not tuned
VisGen/Procgen-bigfish-v0: &procgen
  <<: *default
  n_timesteps: 10_000_000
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
VisGen/CoinRun-Small-v0: *procgen
VisGen/CoinRun-Large-v0: *procgen
VisGen/Maze-v0: *procgen

# Small settings, for a CPU
VisGen/Collect-v0: &collect
  <<: *default
  n_timesteps: 60_000
  buffer_size: 50_000
  learning_starts: 2000
  batch_size: 64
  learning_rate: 0.0005
  gamma: 0.8
  train_freq: 1
  exploration_fraction: 0.3
  n_envs: 16
  n_steps: 3
VisGen/Catch-v0: *collect
