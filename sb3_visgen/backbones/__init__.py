"""The networks inside the extractor. They know nothing of Stable-Baselines3."""
