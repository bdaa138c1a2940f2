"""Procgen games, one at a time or as one native pool."""
