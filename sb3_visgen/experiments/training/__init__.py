"""Training through rl-zoo, with checked configs and checkpoints."""
