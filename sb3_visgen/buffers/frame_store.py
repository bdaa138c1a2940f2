"""Keeps each frame of one observation entry once, for as long as a transition refers to it."""

import warnings
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_visgen.buffers.compressed_frames import CompressedFrames
from sb3_visgen.buffers.frame_array import FrameArray
from sb3_visgen.buffers.gpu_frames import GpuFrames
from sb3_visgen.checks import as_count
from sb3_visgen.observations.spec import find_image_keys


class FrameStore:
    """
    Frames are shared only where they were compared and found equal, so a wrong idea of the stack costs memory alone.

    :param space: The space of the entry
    :param n_stack: Frames per observation. By default, the first of four axes, or else RGB or grey frames.
    :param n_transitions: Capacity of the buffer
    :param n_envs: Number of parallel envs
    :param compress: Compress the frames, if the entry is an image
    """

    _on_gpu: GpuFrames | None = None

    def __init__(
        self, space: spaces.Space, n_stack: int | None, n_transitions: int, n_envs: int, compress: bool = False
    ) -> None:
        shape = get_obs_shape(space)
        assert isinstance(shape, tuple)
        self._shape = shape
        self._axis, guess = 0, 1
        self._is_image = bool(find_image_keys(space)) and len(shape) > 2
        if self._is_image:
            self._axis = 2 if len(shape) == 3 and shape[2] < shape[0] else 0
            seems_rgb = len(shape) == 3 and shape[self._axis] % 3 == 0
            guess = shape[self._axis] // 3 if seems_rgb else shape[self._axis]
        self.n_stack = as_count("n_stack", n_stack) if n_stack is not None and self._is_image else guess
        if self._is_image and shape[self._axis] % self.n_stack:
            raise ValueError(f"An observation of shape {shape} is not a stack of `n_stack={n_stack}` frames.")
        # Each episode adds its first frame, so leave some room. Shorter episodes make the array grow.
        capacity = int(1.02 * n_transitions) + 2 * n_envs * (self.n_stack + 1)
        self._array_shape = (capacity, *self._split(np.empty(shape)).shape[1:])
        self._dtype = np.dtype(space.dtype)
        self._n_envs = n_envs
        self._warned = False
        self._compress = compress and bool(find_image_keys(space))

    @property
    def nbytes(self) -> int:
        """What it takes at once. Compressed frames check their own size, once they know it."""
        return 0 if self._compress else int(np.prod(self._array_shape)) * self._dtype.itemsize

    def allocate(self, folder: str | None) -> None:
        self._frames: FrameArray | CompressedFrames
        if self._compress:
            frame = [size // self.n_stack if axis == self._axis else size for axis, size in enumerate(self._shape)]
            self._frames = CompressedFrames(self._array_shape, self._dtype, tuple(frame))
        else:
            self._frames = FrameArray(self._array_shape, self._dtype, folder)
        self.clear()

    def clear(self) -> None:
        self._frames.n_used = 0
        self._references = np.zeros(len(self._frames), np.int32)
        self._free: list[int] = []
        self._latest: list[list[int]] = [[] for _ in range(self._n_envs)]

    def add(self, env: int, observation: np.ndarray, next_observation: np.ndarray) -> tuple[list[int], list[int]]:
        """Store what is new in one transition, and return the slots of the frames of both observations."""
        slots = self._store(self._split(observation), self._latest[env])
        next_slots = self._store(self._split(next_observation), slots[1:])
        if len(set(next_slots) - set(slots)) > 1 and not self._warned:
            self._warned = True
            warnings.warn(
                f"Observations of shape {self._shape} do not move like a stack of {self.n_stack} frames. They are stored "
                "correctly, but take more memory. Set `n_stack` in `replay_buffer_kwargs`.",
                stacklevel=4,
            )
        self._latest[env] = next_slots
        np.add.at(self._references, slots + next_slots, 1)
        return slots, next_slots

    def append(self, env: int, observation: np.ndarray) -> list[int]:
        """Store what is new in an env's next observation, for good, and return the slots of its frames."""
        self._latest[env] = self._store(self._split(observation), self._latest[env][1:])
        return self._latest[env]

    def release(self, slots: np.ndarray) -> None:
        np.subtract.at(self._references, slots, 1)
        self._free += np.unique(slots[self._references[slots] == 0]).tolist()

    def get(self, slots: np.ndarray) -> np.ndarray:
        """The observations that rows of ``slots`` stand for."""
        return self._stack(self._frames[slots])

    def get_for(self, slots: np.ndarray, device: th.device) -> np.ndarray | th.Tensor:
        """The same for a network on ``device``. On a GPU, images come as a tensor that is there already."""
        if device.type != "cuda" or not self._is_image:
            return self.get(slots)
        if self._on_gpu is None or self._on_gpu.device != device:
            self._on_gpu = GpuFrames(self._frames, device)
        return self._stack(self._on_gpu[slots])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_on_gpu"}

    def _stack(self, frames: Any) -> Any:
        if self._axis:
            frames = frames.swapaxes(1, 2).swapaxes(2, 3)
        return frames.reshape(len(frames), *self._shape)

    def _split(self, observation: np.ndarray) -> np.ndarray:
        observation = np.reshape(observation, self._shape)
        if self._axis:
            return np.moveaxis(observation.reshape(*self._shape[:2], self.n_stack, -1), 2, 0)
        return observation.reshape(self.n_stack, -1)

    def _store(self, frames: np.ndarray, expected: list[int]) -> list[int]:
        """Reuse the expected slot of each frame, or that of the frame before it (padding), if it holds the same."""
        slots: list[int] = []
        for index, frame in enumerate(frames.astype(self._dtype, copy=False)):
            candidates = expected[index : index + 1] + slots[-1:]
            # Bytes, so that NaN equals itself and -0 differs from 0.
            slot = next((slot for slot in candidates if self._frames[slot].tobytes() == frame.tobytes()), None)
            if slot is None:
                slot = self._take_slot()
                self._frames[slot] = frame
                if self._on_gpu is not None:
                    self._on_gpu.outdate(slot)
            slots.append(slot)
        return slots

    def _take_slot(self) -> int:
        if self._free:
            return self._free.pop()
        if self._frames.n_used == len(self._references):
            extra = len(self._references) // 20 + 1
            self._frames.grow(extra)
            self._references = np.pad(self._references, (0, extra))
        self._frames.n_used += 1
        return self._frames.n_used - 1
