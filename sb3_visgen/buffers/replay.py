"""A replay buffer that stores each frame once."""

import os
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_visgen.buffers.frame_array import check_fits
from sb3_visgen.buffers.frame_store import FrameStore
from sb3_visgen.checks import as_count, as_number
from sb3_visgen.devices import to_device
from sb3_visgen.observations.entries import ONLY_KEY, space_entries, to_entries


class FrameStackReplayBuffer(NStepReplayBuffer):
    """
    A ``replay_buffer_class`` that samples what SB3's buffers do, but stores each frame of a stack once.

    It is SB3's own buffer with the slots of frames in place of observations. It takes Box and Dict observations.

    :param buffer_size: Largest number of transitions
    :param observation_space: The observation space
    :param action_space: The action space
    :param device: Where samples go
    :param n_envs: Number of parallel envs
    :param optimize_memory_usage: Has no effect, as this always saves more
    :param handle_timeout_termination: Bootstrap from episodes that a time limit ends
    :param n_steps: Length of the sampled returns
    :param gamma: The algorithm's discount, which is needed if ``n_steps`` is over 1
    :param n_stack: Frames per image. By default, the first of four axes, or else RGB frames, or else grey ones.
    :param storage_dir: Keep the frames in a memory-mapped file in this folder instead of in memory
    :param compress: Compress images without loss. That takes less memory, and sampling takes longer.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float | None = None,
        n_stack: int | None = None,
        storage_dir: str | os.PathLike | None = None,
        compress: bool = False,
    ) -> None:
        if as_count("n_steps", n_steps) > 1 and gamma is None:
            raise ValueError("n-step returns need the algorithm's discount. Set `gamma` in `replay_buffer_kwargs`.")
        if compress and storage_dir is not None:
            raise ValueError("Compressed frames stay in memory. Set either `compress` or `storage_dir`.")
        as_count("buffer_size", buffer_size)
        entries = space_entries(observation_space)
        self._stores = {key: FrameStore(space, n_stack, buffer_size, n_envs, compress) for key, space in entries.items()}
        folder = None if storage_dir is None else os.path.expanduser(storage_dir)
        check_fits(sum(store.nbytes for store in self._stores.values()), folder)
        self._columns, n_columns = {}, 0
        for key, store in self._stores.items():
            store.allocate(folder)
            self._columns[key] = slice(n_columns, n_columns + store.n_stack)
            n_columns += store.n_stack

        super().__init__(
            buffer_size,
            spaces.Box(0, 2**31 - 1, (n_columns,), np.int32),
            action_space,
            device,
            n_envs,
            handle_timeout_termination=handle_timeout_termination,
            n_steps=n_steps,
            gamma=1.0 if gamma is None else as_number("gamma", gamma, high=1.0),
        )
        self.observation_space = observation_space

    def add(
        self, obs: Any, next_obs: Any, action: np.ndarray, reward: np.ndarray, done: np.ndarray, infos: list[dict]
    ) -> None:
        obs, next_obs = to_entries(obs), to_entries(next_obs)
        slots = np.empty((2, self.n_envs, *self.obs_shape), np.int32)
        overwritten = np.stack([self.observations[self.pos], self.next_observations[self.pos]])
        for key, store in self._stores.items():
            columns = self._columns[key]
            rows, next_rows = (np.reshape(batch[key], (self.n_envs, -1)) for batch in (obs, next_obs))
            for env in range(self.n_envs):
                slots[:, env, columns] = store.add(env, rows[env], next_rows[env])
            if self.full:
                store.release(overwritten[..., columns].ravel())
        super().add(slots[0], slots[1], action, reward, done, infos)

    def reset(self) -> None:
        super().reset()
        for store in self._stores.values():
            store.clear()

    def observations_in(self, slots: np.ndarray) -> Any:
        """The arrays for which some rows of ``observations`` stand."""
        return self._as_observations({key: store.get(slots[:, self._columns[key]]) for key, store in self._stores.items()})

    def _as_observations(self, entries: dict[str, Any]) -> Any:
        return entries if isinstance(self.observation_space, spaces.Dict) else entries[ONLY_KEY]

    def to_torch(self, array: Any, copy: bool = True) -> Any:
        if isinstance(array, dict):
            return {key: self.to_torch(value) for key, value in array.items()}
        return to_device(th.as_tensor(array), self.device)  # Samples are gathered into new arrays already.

    def _normalize_obs(self, obs: Any, env: VecNormalize | None = None) -> Any:  # type: ignore[override]
        if env is not None and not env.norm_obs:
            env = None
        device = self.device if env is None else th.device("cpu")  # VecNormalize takes arrays.
        entries = {key: store.get_for(obs[:, self._columns[key]], device) for key, store in self._stores.items()}
        return super()._normalize_obs(self._as_observations(entries), env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        # One-step samples carry no discount, so that the algorithm uses its own.
        sampler = NStepReplayBuffer if self.n_steps > 1 else ReplayBuffer
        samples: Any = sampler._get_samples(self, batch_inds, env)
        return DictReplayBufferSamples(*samples) if isinstance(self.observation_space, spaces.Dict) else samples
