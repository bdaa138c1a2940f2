"""Finished runs and model files on disk."""
