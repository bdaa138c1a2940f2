# PPO, reduced to minutes on one core, with Network Randomization.
# Generated from config_tables/ by `make configs`.

VisGen/CoinRun-Small-v0: &small_coinrun
  policy: sb3_visgen.policies.VisGenPolicy(randomization={'residual':False,'mask':(0,0,13,26)})
  n_timesteps: 240_000
  env_kwargs: {level: 202, actions: [4, 7, 8], action_repeat: 4}
  n_envs: 32
  n_steps: 32
  batch_size: 64
  n_epochs: 3
  learning_rate: 0.0003
  gamma: 0.97
  ent_coef: 0.02
  vf_coef: 0.1
  vec_env_wrapper: sb3_visgen.envs.native_pool
  callback: [{sb3_visgen.AccelerationCallback: {bfloat16: true}}, {sb3_visgen.NetworkRandomizationCallback: {warmup: [0.1, 0.2]}}]

# A hundredth of Procgen's easy protocol, with one epoch of small batches
VisGen/Procgen-starpilot-v0: &starpilot
  policy: sb3_visgen.policies.VisGenPolicy(backbone='impala', randomization=True)
  n_timesteps: 250_000
  n_envs: 32
  n_steps: 64
  batch_size: 128
  n_epochs: 1
  learning_rate: 0.0005
  gamma: 0.99
  ent_coef: 0.01
  vf_coef: 0.25
  normalize: {norm_obs: false, norm_reward: true}
  vec_env_wrapper: sb3_visgen.envs.native_pool
  callback: [sb3_visgen.NetworkRandomizationCallback]

# A smaller map, small frames and short episodes
VisGen/Maze-v0: &small_maze
  policy: sb3_visgen.policies.VisGenPolicy(randomization={'residual':False})
  n_timesteps: 400_000
  env_kwargs: {size: 9, image_size: 36, max_episode_steps: 300}
  n_envs: 8
  n_steps: 128
  batch_size: 128
  n_epochs: 2
  learning_rate: 0.0005
  gamma: 0.95
  ent_coef: 0.01
  normalize: {norm_obs: false, norm_reward: true}
  callback: [{sb3_visgen.NetworkRandomizationCallback: {warmup: [0.3, 0.5]}}]

# Appendix J: two tanh networks of 64x64 on states, where methods for images are refused. The other settings are ours.
VisGen/CartPole-Dynamics-v0: &small_cartpole
  policy: sb3_visgen.policies.VisGenPolicy(share_features_extractor=False, randomization=True, published=True)
  n_timesteps: 100_000
  n_envs: 8
  n_steps: 128
  batch_size: 256
  n_epochs: 10
  learning_rate: 0.0003
  callback: [{sb3_visgen.NetworkRandomizationCallback: {fm_coef: 0.0, clean_prob: 0.0}}]
