"""A growable array of frames, in memory or in a file."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sb3_visgen.devices import free_memory

_CHUNK_BYTES = 1 << 15


def check_fits(n_bytes: int, folder: str | None) -> None:
    """Refuse storage that cannot fit, which the system would otherwise grant and then kill the run for using."""
    if folder is None:
        free = free_memory()
        place, remedy = "memory", "keep it on disk with `replay_buffer_kwargs=dict(storage_dir=...)`"
    else:
        os.makedirs(folder, exist_ok=True)
        free = shutil.disk_usage(folder).free
        place, remedy = f"disk space in {folder}", "choose another `storage_dir`"
    if n_bytes > free:
        raise MemoryError(
            f"The replay buffer needs {n_bytes / 1e9:.1f} GB, but {free / 1e9:.1f} GB of {place} is free. "
            f"Lower `buffer_size`, or {remedy}."
        )


class FrameArray:
    """
    :param shape: Shape of the array, frames first
    :param dtype: Its type
    :param folder: If given, the array lives in an unnamed file there, which goes when the array does.
        So two buffers never share a file, and loading a model cannot overwrite a running one's.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any, folder: str | None) -> None:
        self._folder = folder
        if folder is not None:
            os.makedirs(folder, exist_ok=True)
        self._file = None if folder is None else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.array = np.zeros(shape, dtype) if self._file is None else self._map(shape, dtype)
        # Frames from this one on have never been written.
        self.n_used = 0
        self._n_restored = 0

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, slots: int | np.ndarray) -> np.ndarray:
        return self.array[slots]

    def __setitem__(self, slot: int, frame: np.ndarray) -> None:
        self.array[slot] = frame

    def grow(self, n_frames: int) -> None:
        shape = (len(self.array) + n_frames, *self.array.shape[1:])
        check_fits(n_frames * self.array[0].nbytes, self._folder)
        if self._file is None:
            self.array.resize(shape, refcheck=False)  # In place: a copy would need twice the memory.
        else:
            self.array = self._map(shape, self.array.dtype)

    def _map(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        assert self._file is not None
        self._file.truncate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        return np.asarray(np.memmap(self._file, dtype, "r+", shape=shape))

    def __reduce__(self) -> tuple[Any, ...]:
        # SB3 saves replay by pickling. Pickle keeps every bytes object and array that it meets in memory until it is
        # done, but not integers, so the frames go as a stream of large ones, which `extend` takes back.
        arguments = (self.array.shape, self.array.dtype.str, self._folder)
        return type(self), arguments, {"n_used": self.n_used}, self._chunks()

    def _chunks(self) -> Iterator[int]:
        used = self.array[: self.n_used].reshape(-1).view(np.uint8)
        for start in range(0, len(used), _CHUNK_BYTES):
            yield int.from_bytes(used[start : start + _CHUNK_BYTES].data, "little")

    def append(self, chunk: int) -> None:
        target = self.array.reshape(-1).view(np.uint8)[self._n_restored : self._n_restored + _CHUNK_BYTES]
        target[:] = np.frombuffer(chunk.to_bytes(len(target), "little"), np.uint8)
        self._n_restored += _CHUNK_BYTES

    def extend(self, chunks: Iterable[int]) -> None:
        for chunk in chunks:
            self.append(chunk)
