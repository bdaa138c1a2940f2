"""Evaluating a run, and writing its results."""
