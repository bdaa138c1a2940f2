"""Footage of the place where an agent is to work, as that agent would observe it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_visgen.checks import as_count
from sb3_visgen.distillation.recorded.clips import Clip, find_clips
from sb3_visgen.distillation.recorded.fitting import fit_episodes
from sb3_visgen.distillation.recorded.resizing import WrongRange, find_wrong_range, own_range, resized, split_any, split_stacks
from sb3_visgen.observations.entries import count_rows, from_entries, space_entries, to_dtype, to_entries
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.episodes import Episodes

# Long footage is thinned out in runs of this length. Of large images, only so many values are kept, but at least two runs.
_RUN_LENGTH, _MAX_VALUES = 32, 2**26
# The rows that are in memory at their own size
_ROWS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Place:
    """
    :param episodes: Runs of whole observations, as a ``FrameSource`` gives them
    :param frames: For each camera that was filmed, its frames in order, in [0, 1], as (n, colours, height, width)
    :param sizes: The height and width at which each of those was filmed
    :param borrowed: The entries that the footage lacks, which are those of seen observations
    :param borrowed_depth: The cameras of which the footage has only the colours, and the same holds for the other channels
    :param wrong_ranges: The cameras whose colours were on another scale. They have been brought to the agent's.
    """

    episodes: Episodes
    frames: dict[str, th.Tensor]
    sizes: dict[str, tuple[int, int]]
    borrowed: list[str]
    borrowed_depth: list[str]
    wrong_ranges: dict[str, WrongRange]

    def spread(self, n: int, window: int = 1) -> Any:
        """About ``n`` observations from all over, in runs of ``window``. A run that is too short repeats its last one."""
        ends = self.episodes.starts + self.episodes.lengths
        runs = [
            np.arange(first, first + window).clip(max=end - 1)
            for start, end in zip(self.episodes.starts, ends, strict=True)
            for first in range(start, max(end - window, start) + 1, window)
        ]
        return self.episodes.read(np.concatenate(_evenly(runs, max(n // window, 1))))


def _evenly(items: Sequence[Any] | np.ndarray, n: int) -> list[Any]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(n, len(items))).round().astype(int)]


class _Track:
    """All clips of one entry, one after another."""

    def __init__(self, clips: list[Clip]) -> None:
        self.clips = clips
        self.bounds = np.cumsum([0, *np.concatenate([clip.lengths for clip in clips])])
        self._starts = np.cumsum([0, *(clip.lengths.sum() for clip in clips)])

    def matching(self, lead: "_Track", places: np.ndarray) -> np.ndarray:
        """Its places at the same share of the time: of each episode if both have as many, and else of the whole."""
        knots = slice(None) if len(self.bounds) == len(lead.bounds) else [0, -1]
        return np.interp(places + 0.5, lead.bounds[knots], self.bounds[knots]).astype(int)

    def read(self, places: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The rows in parts, each with the index of its clip."""
        owners = np.searchsorted(self._starts, places, side="right") - 1
        for owner in np.unique(owners):
            own = places[owners == owner] - self._starts[owner]
            for first in range(0, len(own), _ROWS_AT_ONCE):
                if len(rows := self.clips[owner].read(own[first : first + _ROWS_AT_ONCE])):
                    yield owner, rows


class _Images:
    """The runs of one image at the agent's size, as single frames or else as whole stacks."""

    def __init__(self, track: _Track, runs: Sequence[np.ndarray], image: ImageSpec, seen: np.ndarray) -> None:
        self._image, self._seen = image, split_stacks(seen, image)
        self.size: tuple[int, int] | None = None
        self.wrong_range: WrongRange | None = None
        self.lacks_depth = False
        parts = [[self._resized(track, *part) for part in track.read(places)] for places in runs]
        if len({colors.shape[1] for run in parts for _, colors, _ in run}) > 1:
            raise ValueError(f"The footage of {image.key!r} has both single frames and whole stacks. Give it as one of them.")
        for owner, clip in enumerate(track.clips):
            own = [colors for run in parts for index, colors, _ in run if index == owner]
            if own and image.n_colors:
                self._rescale(own, clip)
        self.runs = [[self._joined(colors, others) for _, colors, others in run] for run in parts]

    def _resized(self, track: _Track, owner: int, rows: np.ndarray) -> tuple[int, th.Tensor, th.Tensor]:
        decoded_size = track.clips[owner].decoded_size
        stacks = split_any(rows, self._image) if decoded_size is None else np.moveaxis(rows, -1, 1)[:, None]
        self.size = self.size or decoded_size or (stacks.shape[-2], stacks.shape[-1])
        colors, others = zip(*(resized(stack[None], self._image) for stack in stacks), strict=True)
        return owner, th.cat(colors), th.cat(others)

    def _rescale(self, parts: list[th.Tensor], clip: Clip) -> None:
        """Bring the colours of one clip to the agent's scale, in place."""
        given = black, white = own_range(self._image)
        if clip.decoded_size is not None:
            given = 0, 255
        else:
            extremes = th.stack([extreme for part in parts for extreme in part.aminmax()])
            if wrong := find_wrong_range(extremes, self._seen[:, :, : self._image.n_colors], self._image):
                self.wrong_range, given = wrong, wrong.taken_as
        for part in parts if given != (black, white) else ():
            part.sub_(given[0]).mul_((white - black) / (given[1] - given[0])).add_(black).clamp_(black, white)

    def _joined(self, colors: th.Tensor, others: th.Tensor) -> th.Tensor:
        if colors.shape[2] + others.shape[2] < self._image.frame_channels:
            self.lacks_depth = True
            others = self._seen[th.arange(len(colors)) % len(self._seen), -colors.shape[1] :, self._image.n_colors :]
        return th.cat([colors, others], 2)


def _in_layout(stacks: th.Tensor, image: ImageSpec) -> np.ndarray:
    """With the axes and the type of the agent's image, or of one frame of it."""
    if stacks.shape[1] == image.n_frames:
        images = image.from_planes(stacks.flatten(1, 2))
    else:
        images = stacks[:, 0] if image.channels_first else stacks[:, 0].movedim(1, -1)
    return to_dtype(images.numpy(), image.space.dtype)


def _choose_runs(lead: _Track, n_states: int, frame_skip: int) -> list[np.ndarray]:
    """The places of whole episodes, or of runs from all over them if those are too many."""
    runs = [np.arange(start, end, frame_skip) for start, end in pairwise(lead.bounds) if start < end]
    if (total := sum(map(len, runs))) <= n_states:
        return runs
    runs = [part for run in runs for part in np.array_split(run, max(len(run) // _RUN_LENGTH, 1))]
    return _evenly(runs, max(n_states * len(runs) // total, 1))


def _observations(runs: list[dict[str, np.ndarray]], spec: ObservationSpec, seen: Any, n_incomplete: int) -> Episodes:
    """:param n_incomplete: The stacks at the start of each run that lack frames, and are left out if it has others"""
    columns = {key: np.concatenate([run[key] for run in runs]) for key in runs[0]}
    lengths, boxes = np.array([count_rows(run) for run in runs]), space_entries(spec.space)
    given = Episodes(lambda places: {key: column[places] for key, column in columns.items()}, lengths)
    images = {key: image for key, image in spec.images.items() if key in columns}
    own = replace(spec, space=spaces.Dict([(key, boxes[key]) for key in columns]), images=images)
    fitted = fit_episodes(given, own, is_standardized=False, stacked_last=(), check_colors=False)
    kept = np.maximum(lengths - n_incomplete, 1)
    origins = np.concatenate([np.arange(end - n, end) for end, n in zip(lengths.cumsum(), kept, strict=True)])

    def read(places: np.ndarray) -> Any:
        entries, lent = fitted.read(origins[places]), to_entries(seen)
        return from_entries(
            {key: entries[key] if key in entries else lent[key][places % len(lent[key])] for key in boxes}, seen
        )

    return Episodes(read, kept)


def open_place(footage: Any, spec: ObservationSpec, seen: Any, n_states: int = 640, frame_skip: int = 1) -> Place:
    """
    :param footage: A video, a folder of frames, an array or its file, a list of those, or a dict of them by key
    :param spec: What the agent observes, in the units before any ``VecNormalize``
    :param seen: A batch of arrays that a ``FrameSource`` has given
    :param n_states: About the most observations to keep
    :param frame_skip: The frames of the footage that pass in one step of the agent
    """
    clips = find_clips(footage, spec)
    tracks = {key: _Track(own) for key in space_entries(spec.space) if (own := [clip for name, clip in clips if name == key])}
    cameras = [key for key in spec.color_images if key in tracks]
    if not cameras:
        raise ValueError(f"The footage has no frames of the agent's cameras, {list(spec.color_images)}.")
    # The camera with the fewest frames sets the time, so that none seems to stand still.
    lead = min((tracks[key] for key in cameras), key=lambda track: track.bounds[-1])
    n_values = sum(math.prod(image.space.shape) for key, image in spec.images.items() if key in tracks)
    n_states = min(n_states, max(_MAX_VALUES // n_values, 2 * _RUN_LENGTH))
    chosen = _choose_runs(lead, n_states, as_count("frame_skip", frame_skip))

    images: dict[str, _Images] = {}
    parts: dict[str, list[Any]] = {}
    for key, track in tracks.items():
        places = [track.matching(lead, run) for run in chosen]
        if key in spec.images:
            images[key] = _Images(track, places, spec.images[key], to_entries(seen)[key])
            parts[key] = images[key].runs
        else:
            parts[key] = [[rows for _, rows in track.read(run)] for run in places]
    whole = [dict(zip(parts, map(np.concatenate, run), strict=True)) for run in zip(*parts.values(), strict=True) if all(run)]
    if not whole:
        raise ValueError("No frame of the footage could be decoded.")
    runs = [{key: np.stack(_evenly(rows, min(map(len, run.values())))) for key, rows in run.items()} for run in whole]

    frames = {}
    for key in cameras:
        image, (black, white) = spec.images[key], own_range(spec.images[key])
        newest = np.concatenate([run[key][:, -1, : image.n_colors] for run in runs])
        frames[key] = th.from_numpy(newest).sub_(black).div_(white - black).clamp_(0, 1)
    n_incomplete = max(spec.images[key].n_frames - runs[0][key].shape[1] for key in images)
    runs = [run | {key: _in_layout(th.from_numpy(run[key]), spec.images[key]) for key in images} for run in runs]
    return Place(
        _observations(runs, spec, seen, n_incomplete),
        frames,
        sizes={key: size for key in cameras if (size := images[key].size)},
        borrowed=[key for key in space_entries(spec.space) if key not in tracks],
        borrowed_depth=[key for key in cameras if images[key].lacks_depth],
        wrong_ranges={key: wrong for key in cameras if (wrong := images[key].wrong_range)},
    )
