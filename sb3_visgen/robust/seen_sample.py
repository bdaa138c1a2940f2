"""What stays with an agent so that footage can be judged: a few observations of the training place, and its tolerance."""

import io
import math
from typing import Any

import numpy as np
import torch as th

from sb3_visgen.observations.entries import count_rows, map_entries, take_rows, to_entries
from sb3_visgen.randomness import fork_global_rngs
from sb3_visgen.robust.tolerance import Tolerance

_SAMPLE, _TOLERANCE = "seen_sample", "error_tolerance"
_N_OBSERVATIONS, _MIN_RUNS = 128, 16
# Fewer are kept if they take more bytes than this, down to so many.
_MAX_BYTES, _MIN_OBSERVATIONS = 1_500_000, 8


def _holder(model: Any) -> Any:
    """The file of a bare SB3 policy has none of its attributes, but it has its space."""
    return model.observation_space if hasattr(model, "_get_constructor_parameters") else model


def _packed(batch: Any) -> bytes:
    """The keys are an array, as not every key can name one."""
    names: dict[str, Any] = {"keys": np.array(list(batch))} if isinstance(batch, dict) else {}
    np.savez_compressed(file := io.BytesIO(), *to_entries(batch).values(), **names)
    return file.getvalue()


def draw_seen(source: Any, window: int, seed: int) -> Any:
    """Arrays of observations from all over the held-out part of a ``FrameSource``, in runs of ``window``."""
    with fork_global_rngs(seed):
        batch = source.held_out(max(_N_OBSERVATIONS // window, _MIN_RUNS), window).observations
    return map_entries(lambda entry: entry.cpu().numpy() if isinstance(entry, th.Tensor) else np.asarray(entry), batch)


def gather_seen(source: Any, agent: Any, mix: Any, n_states: int, seed: int, max_seconds: float = math.inf) -> Any:
    """As :func:`draw_seen`, from a source that no training has used. If it grows, it does so to about ``n_states``."""
    source.connect(agent, mix, n_states)
    source.prepare(max_seconds / 2)
    source.grow(1.0, max_seconds / 2, is_training=False)
    return draw_seen(source, agent.window, seed)


def keep_seen(model: Any, source: Any, window: int, seed: int) -> None:
    """Give a model as many of :func:`draw_seen` as fit, as the bytes of an ``.npz`` file."""
    batch = draw_seen(source, window, seed)
    n_runs, min_runs = count_rows(batch) // window, -(-_MIN_OBSERVATIONS // window)
    while len(content := _packed(take_rows(batch, slice(n_runs * window)))) > _MAX_BYTES and n_runs > min_runs:
        n_runs = max(n_runs * _MAX_BYTES // len(content), min_runs)
    setattr(_holder(model), _SAMPLE, content)


def read_seen(model: Any) -> Any:
    """What :func:`keep_seen` has given a model: an array, a dict of them, or None."""
    if (content := getattr(_holder(model), _SAMPLE, None)) is None:
        return None
    with np.load(io.BytesIO(content)) as archive:
        if "keys" not in archive:
            return archive["arr_0"]
        return {key: archive[f"arr_{index}"] for index, key in enumerate(archive["keys"].tolist())}


def keep_tolerance(model: Any, tolerance: Tolerance | None) -> None:
    """As plain numbers. None takes away any that the model has."""
    if tolerance is None:
        vars(_holder(model)).pop(_TOLERANCE, None)
    else:
        setattr(_holder(model), _TOLERANCE, tolerance._asdict())


def read_tolerance(model: Any) -> Tolerance | None:
    numbers = getattr(_holder(model), _TOLERANCE, None)
    return None if numbers is None else Tolerance(**numbers)


def with_seen_of(original: Any, model: Any) -> Any:
    """Return the model, which now has the sample and the tolerance of the original too."""
    setattr(_holder(model), _SAMPLE, getattr(_holder(original), _SAMPLE, None))
    keep_tolerance(model, read_tolerance(original))
    return model


def drop_seen_frames(model: Any) -> None:
    """
    Remove the sample of training observations that a robust agent carries for ``diagnose``. The agent acts as before.

    :param model: What ``robustify`` has returned, or a model that has learned with ``RobustTrainingCallback``
    """
    vars(_holder(model)).pop(_SAMPLE, None)
