"""A copy of stored frames on a GPU, so that a batch need not be gathered on the host and sent over."""

import numpy as np
import torch as th

from sb3_visgen.buffers.compressed_frames import CompressedFrames
from sb3_visgen.buffers.frame_array import FrameArray
from sb3_visgen.devices import to_device

# The copy takes at most this share of the GPU's free memory.
_MEMORY_SHARE = 1 / 3
_CHUNK_BYTES = 1 << 25


def free_bytes(device: th.device) -> int:
    th.cuda.empty_cache()
    return th.cuda.mem_get_info(device.index)[0]


class GpuFrames:
    """
    Gives the frames of a store on a device. The host keeps them all, so the copy is dropped once it outgrows its room.

    Whoever writes a frame must call :meth:`outdate`.
    """

    def __init__(self, frames: FrameArray | CompressedFrames, device: th.device) -> None:
        self.device = device
        self._frames = frames
        self._example = th.from_numpy(frames[np.zeros(1, int)])[0]
        # One row of bytes for each frame, as torch cannot index every type
        self._copy: th.Tensor | None = self._empty(0)
        self._outdated: set[int] = set()

    def outdate(self, slot: int) -> None:
        if self._copy is not None:
            self._outdated.add(slot)

    def __getitem__(self, slots: np.ndarray) -> th.Tensor:
        if self._copy is not None and len(self._copy) < self._frames.n_used:
            self._grow()
        if self._copy is None:
            rows = self._send(slots.ravel())
        else:
            self._refresh(self._copy)
            rows = self._copy.index_select(0, self._index(slots.ravel()))
        return rows.view(self._example.dtype).reshape(*slots.shape, *self._example.shape)

    def _grow(self) -> None:
        self._copy, n_used = None, self._frames.n_used
        room = int(_MEMORY_SHARE * free_bytes(self.device)) // self._example.nbytes
        if room >= n_used:
            self._copy = self._empty(min(2 * n_used, len(self._frames), room))
            self._outdated = set(range(n_used))

    def _refresh(self, copy: th.Tensor) -> None:
        slots, chunk = np.array(sorted(self._outdated)), max(_CHUNK_BYTES // self._example.nbytes, 1)
        for start in range(0, len(slots), chunk):
            part = slots[start : start + chunk]
            copy.index_copy_(0, self._index(part), self._send(part))
        self._outdated.clear()

    def _empty(self, n_frames: int) -> th.Tensor:
        return th.empty(n_frames, self._example.nbytes, dtype=th.uint8, device=self.device)

    def _index(self, slots: np.ndarray) -> th.Tensor:
        return to_device(th.from_numpy(slots.astype(np.int64)), self.device)

    def _send(self, slots: np.ndarray) -> th.Tensor:
        rows = np.ascontiguousarray(self._frames[slots]).reshape(len(slots), -1)
        return to_device(th.from_numpy(rows.view(np.uint8)), self.device)
