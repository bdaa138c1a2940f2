"""Recordings in videos and photos. They have no layout of their own, so they take the agent's."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from PIL import Image

from sb3_visgen.distillation.recorded.limit import choose_episodes
from sb3_visgen.observations.entries import space_entries, to_dtype
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.storage.media import VIDEO_SUFFIXES, frame_times, read_photo, read_video

# Footage that is too long is thinned out in runs, within which a frame stack still finds its frames.
_MAX_RUN_LENGTH, _MIN_RUNS = 200, 10
# No photo is shrunk for this side.
_ANY_SIDE = 10**6
# A decoder shrinks frames to this multiple of the agent's size. Going all the way, it would blur their colours.
_DECODED_SCALE = 4

Size = tuple[int, int] | None


class Run(NamedTuple):
    """
    Successive frames.

    :param place: A video, or a folder of photos
    :param items: The time of each frame, or its photo
    :param is_first: Whether the video begins with them
    """

    place: Path
    items: Sequence[Any]
    is_first: bool = True

    def own_size(self) -> tuple[int, int]:
        """The height and width of its first frame."""
        height, width, _ = next(self.frames(None)).shape
        return height, width

    def frames(self, size: Size) -> Iterator[np.ndarray]:
        """:param size: A height and a width, or None for that of each file"""
        if isinstance(self.items[0], Path):
            pictures = (read_photo(path, 2 * max(size) if size else _ANY_SIDE) for path in self.items)
        else:
            height, width, _ = next(read_video(self.place)).shape
            larger = size and (min(height, _DECODED_SCALE * size[0]), min(width, _DECODED_SCALE * size[1]))
            pictures = (Image.fromarray(x) for x in read_video(self.place, larger, None if self.is_first else self.items[0]))
        for picture in itertools.islice(pictures, len(self.items)):
            yield np.asarray(picture.resize(size[::-1], Image.Resampling.BILINEAR) if size else picture)


class RunReader:
    """Gives the frames of a run at rising places, as far as it has them. It seeks only over long gaps, as that is inexact."""

    def __init__(self, run: Run, size: Size) -> None:
        self._run, self._size = run, size
        self._frames, self._place = run.frames(size), -1
        self._max_gap = 1 if isinstance(run.items[0], Path) else _MAX_RUN_LENGTH // 2
        self._frame: np.ndarray | None = None

    def __call__(self, places: np.ndarray) -> np.ndarray:
        return np.array([frame for place in places if (frame := self._frame_at(place)) is not None])

    def _frame_at(self, place: int) -> np.ndarray | None:
        if place - self._place > self._max_gap:
            self._frames, self._place = Run(self._run.place, self._run.items[place:], False).frames(self._size), place - 1
        while self._place < place:
            self._frame, self._place = next(self._frames, None), self._place + 1
        return self._frame


def whole_runs(files: Sequence[Path]) -> list[Run]:
    """One for each video or folder of photos."""
    if files[0].suffix.lower() in VIDEO_SUFFIXES:
        return [Run(path, frame_times(path)) for path in files]
    folders: dict[Path, list[Path]] = {}
    for path in files:
        folders.setdefault(path.parent, []).append(path)
    return [Run(folder, photos) for folder, photos in folders.items()]


def _runs(files: Sequence[Path], n_states: int) -> list[Run]:
    """The :func:`whole_runs`, or shorter ones if those have too many frames."""
    runs = whole_runs(files)
    if sum(len(run.items) for run in runs) <= n_states:
        return runs
    length = min(max(n_states // _MIN_RUNS, 1), _MAX_RUN_LENGTH)
    return [
        Run(run.place, run.items[start : start + length], start == 0)
        for run in runs
        for start in range(0, len(run.items), length)
    ]


def _own_image(spec: ObservationSpec) -> ImageSpec:
    """The image of an agent for which footage can stand."""
    keys = list(space_entries(spec.space))
    if len(keys) > 1 or keys[0] not in spec.images or not spec.images[keys[0]].is_all_color:
        raise ValueError(
            f"Videos and photos give one picture in colour or grey, but the agent observes {spec.space}. "
            "Record its observations as arrays."
        )
    return spec.images[keys[0]]


def _described_image(size: tuple[int, int], layout: Mapping[str, Any]) -> ImageSpec:
    """For an agent that does not tell: frames as they are decoded, unless the user's options describe others."""
    decoded = spaces.Box(0, 255, (*size, 3), np.uint8)
    described = ImageSpec.infer(decoded, False, value_range=layout.get("value_range"))
    channels_first, n_colors = bool(layout.get("channels_first")), 1 if layout.get("frame_channels") == 1 else 3
    shape = (n_colors, *size) if channels_first else (*size, n_colors)
    black, white = described.color_range()
    space = spaces.Box(black, white, shape, np.uint8 if (black, white) == (0, 255) else np.float32)
    return ImageSpec.infer(space, channels_first, n_colors)


def _decode(run: Run, size: Size, image: ImageSpec) -> np.ndarray:
    """As bytes of (frames, height, width, colours)."""
    decoded, n_decoded = np.empty((len(run.items), image.height, image.width, image.n_colors), np.uint8), 0
    for n_decoded, frame in enumerate(run.frames(size), start=1):
        if frame.shape[:2] != decoded.shape[1:3]:
            raise ValueError(
                f"{run.place} has a frame of {frame.shape[1]}x{frame.shape[0]} pixels, but the first of the recordings has "
                f"{image.width}x{image.height}. Give them all the size that the agent takes."
            )
        decoded[n_decoded - 1] = frame if image.n_colors == 3 else np.asarray(Image.fromarray(frame).convert("L"))[..., None]
    return decoded[:n_decoded]


def _as_single_frames(decoded: np.ndarray, image: ImageSpec, as_dict: bool) -> Episodes:
    """With the axes, type and range of one frame of the image."""
    black, white = image.color_range()

    def read(places: np.ndarray) -> Any:
        frames = decoded[places]
        if (black, white) != (0, 255):
            frames = black + frames * np.float32((white - black) / 255)
        if len(image.space.shape) == 2:
            frames = frames[..., 0]
        elif image.channels_first:
            frames = np.moveaxis(frames, -1, 1)
        frames = to_dtype(frames, image.space.dtype)
        return {image.key: frames} if as_dict else frames

    return Episodes(read, np.array([len(decoded)]))


def from_footage(files: Sequence[Path], spec: ObservationSpec | None, layout: Mapping[str, Any], n_states: int) -> Episodes:
    """
    :param files: Videos, or photos in their order
    :param spec: What the agent observes, if it knows. The frames are then stretched to its size.
    """
    runs = _runs(files, n_states)
    image = _described_image(runs[0].own_size(), layout) if spec is None else _own_image(spec)
    size = None if spec is None else (image.height, image.width)
    chosen = choose_episodes([len(run.items) for run in runs], n_states, image.height * image.width * image.n_colors)
    decoded = [_decode(runs[index], size, image) for index in chosen]
    as_dict = spec is not None and isinstance(spec.space, spaces.Dict)
    return Episodes.join([_as_single_frames(frames, image, as_dict) for frames in decoded if len(frames)])
