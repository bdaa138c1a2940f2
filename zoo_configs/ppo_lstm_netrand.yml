# RecurrentPPO with Network Randomization.
# Generated from config_tables/ by `make configs`.

# Your own env: a starting point, not tuned
default: &default
  policy: sb3_visgen.policies.VisGenLstmPolicy(randomization=True)
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 128
  batch_size: 256
  n_epochs: 3
  learning_rate: 0.00025
  ent_coef: 0.01
  callback: [sb3_visgen.NetworkRandomizationCallback]

# Appendix I names a CNN and an LSTM. The settings are ours.
VisGen/Lift-v0: &lift
  policy: sb3_visgen.policies.VisGenLstmPolicy(randomization=True, published=True)
  n_timesteps: 20_000_000
  n_envs: 16
  n_steps: 250
  batch_size: 500
  n_epochs: 5
  learning_rate: 0.0001
  gamma: 0.995
  gae_lambda: 0.97
  normalize: {norm_obs: true, norm_reward: true, norm_obs_keys: [proprioception]}
  callback: [{sb3_visgen.NetworkRandomizationCallback: {fm_coef: 0.002, clean_prob: 0.1}}]
