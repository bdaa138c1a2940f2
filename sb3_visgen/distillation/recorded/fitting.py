"""Do to recordings what an agent's wrappers do to an env: transpose, stack and standardise."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_visgen.distillation.recorded.inference import color_extremes, lies_within
from sb3_visgen.observations.entries import from_entries, space_entries, to_dtype, to_entries
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.robust.recordings import N_EXAMINED

Shape = tuple[int, ...]


class _Fit(NamedTuple):
    """
    How one recorded entry becomes the agent's.

    :param transposed: Whether its last axis becomes the first
    :param n_frames: The successive steps that are stacked
    :param axis: The axis that they share, as under ``VecFrameStack``. None is a new one, as in Gymnasium's stack.
    """

    transposed: bool = False
    n_frames: int = 1
    axis: int | None = 0


def _stack_fit(given: Shape, wanted: Shape, axis: int) -> _Fit | None:
    if given == wanted:
        return _Fit()
    if given == wanted[1:]:
        return _Fit(n_frames=wanted[0], axis=None)
    if given and len(given) == len(wanted) and wanted[axis] % given[axis] == 0:
        stacked = list(given)
        stacked[axis] = wanted[axis]
        if tuple(stacked) == wanted:
            return _Fit(n_frames=wanted[axis] // given[axis], axis=axis % len(wanted))
    return None


def _find_fit(key: str, given: Shape, wanted: Shape, image: ImageSpec | None) -> _Fit:
    channels_first = image is not None and image.channels_first
    fit = (
        _stack_fit(given, wanted, 0 if channels_first else -1) if image is None or len(wanted) > 2 or given == wanted else None
    )
    if fit is None and channels_first and len(given) == len(wanted) == 3:
        fit = _stack_fit((given[2], *given[:2]), wanted, 0)
        fit = fit and fit._replace(transposed=True)
    mismatch = f"The agent observes {key!r} in the shape {wanted}, but each recorded observation has {given}."
    if fit is None:
        raise ValueError(
            f"{mismatch} Record what the agent's env gives, at its size, with one observation in each row. "
            "Of a VecEnv, pass each env's observations apart."
        )
    if image is not None and fit.n_frames not in (1, image.n_frames):
        raise ValueError(
            f"{mismatch} The agent's frames seem to have {image.frame_channels} channels each, and the recorded ones have "
            f"{image.channels // fit.n_frames}. If it observes {fit.n_frames} of those, set `frame_channels` to that."
        )
    return fit


def _with_keys(episodes: Episodes, space: spaces.Space) -> Episodes:
    """Only the entries that the agent observes."""
    example, keys = episodes.spread(1), list(space_entries(space))
    if isinstance(example, dict) != isinstance(space, spaces.Dict) or not set(keys) <= to_entries(example).keys():
        observed = f"a dict of {keys}" if isinstance(space, spaces.Dict) else "one array"
        recorded = f"a dict of {list(example)}" if isinstance(example, dict) else "one array"
        raise ValueError(f"The agent observes {observed}, but the recordings are {recorded}.")
    if not isinstance(example, dict):
        return episodes
    return Episodes(lambda places: dict(zip(keys, map(episodes.read(places).get, keys), strict=True)), episodes.lengths)


def _stacked(episodes: Episodes, fits: Mapping[str, _Fit], blanks: Mapping[str, np.ndarray]) -> Episodes:
    """Before an episode's first frame, ``VecFrameStack`` has blank frames, and Gymnasium's stack repeats that one."""
    depth = max(fit.n_frames for fit in fits.values())

    def read(places: np.ndarray) -> Any:
        earlier, first = places[:, None] + np.arange(1 - depth, 1), episodes.start_of(places)[:, None]
        batch, entries = episodes.read(np.maximum(earlier, first).ravel()), {}
        for key, entry in to_entries(batch).items():
            _, n_frames, axis = fits[key]
            frames = entry.reshape(len(places), depth, *entry.shape[1:])
            if axis is not None:
                frames[earlier < first] = blanks.get(key, 0)
            if n_frames == 1 and axis is not None:
                entries[key] = frames[:, -1]
            else:
                entries[key] = frames if axis is None else np.concatenate(list(frames.swapaxes(0, 1)), axis + 1)
        return from_entries(entries, batch)

    return Episodes(read, episodes.lengths)


def _check_colors(values: np.ndarray, image: ImageSpec) -> None:
    if not image.n_colors or (allowed := image.black_and_white()) is None:
        return
    low, high = color_extremes(values, image)
    is_dim = values.dtype.kind == "f" and allowed[1] >= 255 and low < high and lies_within((low, high), (-1, 1))
    if is_dim or not lies_within((low, high), allowed):
        raise ValueError(
            f"The agent observes the colours of {image.key!r} from {allowed[0]:g} to {allowed[1]:g}, but the recorded ones go "
            f"from {low:g} to {high:g}. Scale them as the env does, before any VecNormalize, or set `value_range`."
        )


def fit_episodes(
    episodes: Episodes, spec: ObservationSpec, is_standardized: bool, stacked_last: Collection[str], check_colors: bool = True
) -> Episodes:
    """
    The episodes as a source gives them: in the agent's shapes, with raw images, and all else in the agent's units.

    :param is_standardized: Whether they are in the agent's units, and not in the env's
    :param stacked_last: The keys that are stacked after they are standardised, so that a blank frame stands for the mean
    :param check_colors: Whether to refuse colours on another scale than the agent's
    """
    episodes, boxes = _with_keys(episodes, spec.space), space_entries(spec.space)
    shapes = {key: entry.shape[1:] for key, entry in to_entries(episodes.spread(1)).items()}
    fits = {key: _find_fit(key, shape, boxes[key].shape or (), spec.images.get(key)) for key, shape in shapes.items()}
    depths = {key: fit.n_frames for key, fit in fits.items() if fit.n_frames > 1}
    if len(set(depths.values())) > 1 or (depths and depths.keys().isdisjoint(spec.images)):
        wanted = {key: box.shape for key, box in boxes.items()}
        raise ValueError(f"The agent observes {wanted}, but the recordings have {shapes}, and no frame stack explains that.")

    episodes = episodes.mapped(lambda key, entry: np.moveaxis(entry, -1, 1) if fits[key].transposed else entry)
    if any(fit.n_frames > 1 or fit.axis is None for fit in fits.values()):
        means = {
            key: np.split(spec.standardized[key].mean, fits[key].n_frames, fits[key].axis or 0)[0] for key in stacked_last
        }
        examples = to_entries(episodes.spread(1))
        blanks = {key: to_dtype(mean, examples[key].dtype) for key, mean in means.items() if fits[key].axis is not None}
        episodes = _stacked(episodes, fits, blanks)
    if check_colors and not (is_standardized and spec.standardized):
        examined = to_entries(episodes.spread(N_EXAMINED))
        for key, image in spec.images.items():
            _check_colors(examined[key], image)

    def convert(key: str, entry: np.ndarray) -> np.ndarray:
        terms = spec.standardized.get(key)
        if terms is not None and key not in spec.images:
            entry = entry if is_standardized else ((entry - terms.mean) / terms.std).clip(-terms.clip, terms.clip)
            return entry.astype(np.float32)
        if terms is not None and is_standardized:
            entry = entry * terms.std + terms.mean
        return np.ascontiguousarray(entry if entry.dtype == boxes[key].dtype else to_dtype(entry, boxes[key].dtype))

    return episodes.mapped(convert)
