"""Benchmarks rendered by MuJoCo. These modules import the simulator only when an environment is made."""
