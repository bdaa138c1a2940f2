"""Recordings in videos and photos. They have no layout of their own, so they take the agent's."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from sb3_visgen.distillation.recorded.limit import choose_episodes
from sb3_visgen.observations.entries import space_entries, to_dtype
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.storage.media import VIDEO_SUFFIXES, count_frames, read_photo, read_video

# Photos that are too many are thinned out in runs of this length, within which a frame stack still finds its frames.
_PHOTOS_PER_RUN = 200
# No photo is shrunk for this side.
_ANY_SIDE = 10**6


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _frames(files: Sequence[Path], size: tuple[int, int] | None) -> Iterator[np.ndarray]:
    """:param size: A height and a width, or None for that of each file"""
    for path in files:
        if _is_video(path):
            yield from read_video(path, size)
        elif size is None:
            yield np.asarray(read_photo(path, _ANY_SIDE))
        else:
            yield np.asarray(read_photo(path, 2 * max(size)).resize(size[::-1], Image.Resampling.BILINEAR))


def _own_image(spec: ObservationSpec) -> ImageSpec:
    """The image of an agent for which footage can stand."""
    keys = list(space_entries(spec.space))
    if len(keys) > 1 or keys[0] not in spec.images or not spec.images[keys[0]].is_all_color:
        raise ValueError(
            f"Videos and photos give one picture in colour or grey, but the agent observes {spec.space}. "
            "Record its observations as arrays."
        )
    return spec.images[keys[0]]


def _described_image(first: np.ndarray, layout: Mapping[str, Any]) -> ImageSpec:
    """For an agent that does not tell: frames as they are decoded, unless the user's options describe others."""
    decoded = spaces.Box(0, 255, first.shape, np.uint8)
    described = _own_image(ObservationSpec.infer(decoded, **{**layout, "channels_first": False, "frame_channels": None}))
    channels_first, n_colors = bool(layout.get("channels_first")), 1 if layout.get("frame_channels") == 1 else 3
    shape = (n_colors, *first.shape[:2]) if channels_first else (*first.shape[:2], n_colors)
    black, white = described.color_range()
    space = spaces.Box(black, white, shape, np.uint8 if (black, white) == (0, 255) else np.float32)
    return ImageSpec.infer(space, channels_first, n_colors)


def _decode(frames: Iterable[np.ndarray], n_frames: int, image: ImageSpec, name: str) -> np.ndarray:
    """As bytes of (frames, height, width, colours)."""
    decoded, n_decoded = np.empty((n_frames, image.height, image.width, image.n_colors), np.uint8), 0
    for n_decoded, frame in enumerate(itertools.islice(frames, n_frames), start=1):
        if frame.shape[:2] != decoded.shape[1:3]:
            raise ValueError(
                f"{name} has a frame of {frame.shape[1]}x{frame.shape[0]} pixels, but the first of the recordings has "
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


def _runs(files: Sequence[Path], n_states: int) -> list[list[Path]]:
    """The files of each episode: a video, or the photos of a folder."""
    if _is_video(files[0]):
        return [[path] for path in files]
    folders: dict[Path, list[Path]] = {}
    for path in files:
        folders.setdefault(path.parent, []).append(path)
    length = len(files) if len(files) <= n_states else min(_PHOTOS_PER_RUN, n_states)
    return [photos[start : start + length] for photos in folders.values() for start in range(0, len(photos), length)]


def from_footage(files: Sequence[Path], spec: ObservationSpec | None, layout: Mapping[str, Any], n_states: int) -> Episodes:
    """
    :param files: Videos, or photos in their order
    :param spec: What the agent observes, if it knows. The frames are then stretched to its size.
    """
    image = _described_image(next(_frames(files, None)), layout) if spec is None else _own_image(spec)
    size = None if spec is None else (image.height, image.width)
    runs = _runs(files, n_states)
    names = [str(run[0] if _is_video(run[0]) else run[0].parent) for run in runs]
    lengths = [count_frames(run[0]) if _is_video(run[0]) else len(run) for run in runs]
    chosen = choose_episodes(lengths, names, n_states, image.height * image.width * image.n_colors)
    decoded = [_decode(_frames(runs[index], size), lengths[index], image, names[index]) for index in chosen]
    as_dict = spec is not None and isinstance(spec.space, spaces.Dict)
    return Episodes.join([_as_single_frames(frames, image, as_dict) for frames in decoded])
