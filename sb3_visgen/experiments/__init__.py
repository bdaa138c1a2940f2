"""Runs of the zoo on disk: training, evaluating, sweeping and reporting. Private; the commands are the interface."""
