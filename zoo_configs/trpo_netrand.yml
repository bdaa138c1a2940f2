# TRPO with Network Randomization.
# Generated from config_tables/ by `make configs`.

# Your own env: a starting point, not tuned
default: &default
  policy: sb3_visgen.policies.VisGenPolicy(share_features_extractor=False, randomization=True)
  n_timesteps: 1_000_000
  n_envs: 4
  n_steps: 1024
  batch_size: 128
  gamma: 0.99
  gae_lambda: 0.95
  target_kl: 0.01
  cg_damping: 0.1
  n_critic_updates: 20
  learning_rate: 0.001
  callback: [{sb3_visgen.NetworkRandomizationCallback: {fm_coef: 0.0}}]

# Appendix J: a 32x32 ReLU policy and a linear value function. The other settings are ours.
VisGen/Hopper-Dynamics-v0: &hopper
  <<: *default
  policy: sb3_visgen.policies.VisGenPolicy(share_features_extractor=False, mlp_arch=(), randomization=True, published=True)
  n_timesteps: 3_000_000
  policy_kwargs: dict(net_arch=dict(pi=[32, 32], vf=[]), activation_fn=nn.ReLU)
  callback: [{sb3_visgen.NetworkRandomizationCallback: {fm_coef: 0.0, clean_prob: 0.0}}]
