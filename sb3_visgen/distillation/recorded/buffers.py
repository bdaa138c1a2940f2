"""Recordings in SB3's buffers. Each env's steps are read in turn, from the oldest on."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer

from sb3_visgen.buffers import FrameStackReplayBuffer
from sb3_visgen.observations.entries import map_entries, space_shapes
from sb3_visgen.robust.episodes import Episodes


def _split(buffer: Any, read: Any, starts: np.ndarray) -> Episodes:
    """:param starts: Whether an episode begins, by env and step"""
    if not starts.size:
        raise ValueError(f"The {type(buffer).__name__} is empty. A model's file does not hold its buffer.")
    starts = starts.astype(bool)
    starts[:, 0] = True
    shapes = space_shapes(buffer.observation_space)
    # A buffer gives a Discrete entry an axis.
    return Episodes.split(read, starts.ravel()).mapped(lambda key, entry: entry.reshape(len(entry), *shapes[key] or ()))


def from_replay(buffer: ReplayBuffer) -> Episodes:
    rows = np.arange(buffer.pos)
    if buffer.full:
        # To save memory, the newest step keeps its next observation in the place of the oldest step's own.
        oldest = buffer.pos + 1 if buffer.optimize_memory_usage else buffer.pos
        rows = np.concatenate([np.arange(oldest, buffer.buffer_size), rows])

    def read(places: np.ndarray) -> Any:
        envs, steps = np.divmod(places, len(rows))
        stored = map_entries(lambda entry: entry[rows[steps], envs], buffer.observations)
        return buffer.observations_in(stored) if isinstance(buffer, FrameStackReplayBuffer) else stored

    return _split(buffer, read, np.roll(buffer.dones[rows].T, 1, axis=1))


def from_rollout(buffer: RolloutBuffer) -> Episodes:
    """``get`` flattens the observations, one env after another. A recurrent buffer does so with its starts too."""
    n_steps, is_flat = buffer.size(), buffer.generator_ready
    observations, starts = map_entries(np.asarray, buffer.observations), buffer.episode_starts

    def read(places: np.ndarray) -> Any:
        envs, steps = np.divmod(places, n_steps)
        return map_entries(lambda entry: entry[places] if is_flat else entry[steps, envs], observations)

    by_env = starts.T if starts.shape[1:] == (buffer.n_envs,) else starts.reshape(buffer.n_envs, -1)
    return _split(buffer, read, by_env[:, :n_steps])
