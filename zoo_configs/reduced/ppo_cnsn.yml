# PPO with CrossNorm and SelfNorm, reduced to minutes on one core. See docs/results.md.

VisGen/CoinRun-Small-v0:
  policy: sb3_visgen.policies.VisGenPolicy(cnsn=True)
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
  callback:
    - sb3_visgen.AccelerationCallback: {bfloat16: true}
