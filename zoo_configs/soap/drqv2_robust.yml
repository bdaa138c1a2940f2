# DrQ-v2 under the SOAP optimizer, reduced to minutes on one core, with a second pass on changed images.
# Generated from config_tables/ by `make configs`.

VisGen/DMC-cartpole-swingup-v0: &swingup
  policy: CnnPolicy
  n_timesteps: 28_000
  env_kwargs: {image_size: 40, fast_render: true}
  normalize: {norm_obs: false, norm_reward: true}
  buffer_size: 28_000
  learning_starts: 1000
  batch_size: 32
  learning_rate: 0.0002
  gamma: 0.96
  tau: 0.03
  train_freq: 1
  n_steps: 3
  exploration_steps: 5000
  exploration_final_std: 0.3
  augmentation: {shift: {pad: 1}}
  policy_kwargs: {net_arch: [256, 256], optimizer_class: sb3_visgen.SoapAdam}
  callback: [{sb3_visgen.RobustTrainingCallback: {front_end: false, against: [color, lighting, background]}}]
