"""Frames that are stored without loss in a fraction of the memory."""

from typing import Any

import numpy as np
import zstandard

from sb3_visgen.buffers.frame_array import check_fits

# After this many frames, their size foretells that of all.
_N_TRIAL_FRAMES = 1000


class CompressedFrames:
    """
    Stands in for a ``FrameArray``. It keeps what a frame does not share with the first one, and a channel with the last.

    :param shape: Shape of the array, frames first
    :param dtype: Its type
    :param image_shape: The shape of one frame as an image
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any, image_shape: tuple[int, ...]) -> None:
        self._frame_shape, self._dtype = shape[1:], np.dtype(dtype)
        # Differences of unsigned integers wrap around, so they can be undone for the bits of any type.
        self._bits = np.dtype(f"u{self._dtype.itemsize}")
        self._image_shape = (1, *image_shape)[-3:]
        self._channel_axis = 2 if self._image_shape[2] < self._image_shape[0] else 0
        self._first: np.ndarray | None = None
        self._packed = [b""] * shape[0]
        self.n_used = 0

    def __len__(self) -> int:
        return len(self._packed)

    def grow(self, n_frames: int) -> None:
        self._packed += [b""] * n_frames

    def __setitem__(self, slot: int, frame: np.ndarray) -> None:
        planes = np.moveaxis(np.ascontiguousarray(frame).view(self._bits).reshape(self._image_shape), self._channel_axis, 0)
        if self._first is None:
            self._first = planes.copy()
        if slot == _N_TRIAL_FRAMES and not self._packed[slot]:
            check_fits(sum(map(len, self._packed[:slot])) * (len(self) - slot) // slot, None)
        change = np.diff(planes - self._first, axis=0, prepend=self._bits.type(0))
        # The copy is as long as its content. Zstandard's own result keeps the room for the worst case.
        self._packed[slot] = bytes(memoryview(zstandard.compress(change.tobytes())))

    def __getitem__(self, slots: int | np.ndarray) -> np.ndarray:
        assert self._first is not None
        planes = np.empty((np.size(slots), *self._first.shape), self._bits)
        unpack = zstandard.ZstdDecompressor().decompress
        for frame, slot in zip(planes, np.ravel(slots), strict=True):
            frame[:] = np.frombuffer(unpack(self._packed[slot]), self._bits).reshape(frame.shape)
            for channel in range(1, len(frame)):
                frame[channel] += frame[channel - 1]
            frame += self._first
        return np.moveaxis(planes, 1, self._channel_axis + 1).reshape(*np.shape(slots), *self._frame_shape).view(self._dtype)
