# DrQ-v2, reduced to minutes on one core, with a second pass on changed images.
# Generated from config_tables/ by `make configs`.

VisGen/DMC-cartpole-swingup-v0: &small_dmc
  policy: CnnPolicy
  n_timesteps: 24_000
  env_kwargs: {image_size: 40, action_repeat: 12, fast_render: true}
  normalize: {norm_obs: false, norm_reward: true}
  buffer_size: 24_000
  learning_starts: 2000
  batch_size: 32
  learning_rate: 0.0002
  gamma: 0.95
  tau: 0.05
  train_freq: 2
  n_steps: 3
  exploration_steps: 8000
  exploration_final_std: 0.4
  augmentation: {shift: {pad: 1}}
  policy_kwargs: {net_arch: [256, 256]}
  callback: [{sb3_visgen.AccelerationCallback: {bfloat16: true}}, {sb3_visgen.RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}]
