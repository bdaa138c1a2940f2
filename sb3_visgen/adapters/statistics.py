"""Find the ``VecNormalize`` statistics under which a model acts, and refuse a model that has lost them."""

import os
import pickle
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

from sb3_visgen.adapters.frame_stacks import copy_wrapper
from sb3_visgen.observations.entries import space_entries, to_entries
from sb3_visgen.observations.normalization import Standardization
from sb3_visgen.observations.spec import find_image_keys

# Statistics, their file, or `NO_STATISTICS`. None stands for the model's own.
Normalization = VecNormalize | str | os.PathLike | None
NO_STATISTICS = "none"


def standardizations(normalize: VecNormalize | None, space: spaces.Space) -> dict[str, Standardization]:
    """What ``normalize`` does to each entry of a model's space. A frame stack outside it repeats the statistics."""
    if normalize is None or not normalize.norm_obs:
        return {}
    found = {}
    for key, moments in to_entries(normalize.obs_rms).items():
        repeats = np.array(space_entries(space)[key].shape) // moments.mean.shape
        mean, std = moments.mean, np.sqrt(moments.var + normalize.epsilon)
        found[key] = Standardization(np.tile(mean, repeats), np.tile(std, repeats), float(normalize.clip_obs))
    return found


def require_stock_rule(normalize: VecNormalize | None, consequence: str) -> None:
    """Raise if it is of a subclass for which :func:`standardizations` would be wrong."""
    if normalize is None or not normalize.norm_obs:
        return
    kind = type(normalize)
    if (kind.normalize_obs, kind._normalize_obs) != (VecNormalize.normalize_obs, VecNormalize._normalize_obs):
        raise ValueError(f"{kind.__name__} normalises observations in its own way, {consequence}")


def keep_statistics(model: Any, normalize: VecNormalize | None) -> None:
    """They are saved with the model, which still loads without this package."""
    if normalize is not None and (normalize.norm_obs or _seems_normalized(model)):
        # A VecNormalize that was loaded without an env lacks what its pickling deletes. So it is also kept as bytes.
        whole = copy_wrapper(normalize)
        vars(whole).update(class_attributes={}, returns=None)
        vars(model)["vec_normalize_statistics"] = model.start_time, cloudpickle.dumps(whole)


def kept_statistics(model: Any) -> VecNormalize | None:
    """None if it has none, or has learned since, which moves the statistics on."""
    start_time, pickled = getattr(model, "vec_normalize_statistics", (None, None))
    return pickle.loads(pickled) if pickled and start_time == model.start_time else None


def find_statistics(model: Any, given: Normalization, at_hand: VecNormalize | None = None) -> VecNormalize | None:
    """
    The statistics under which a model acts, or None if it needs none.

    :param given: What the user has passed as ``vec_normalize``
    :param at_hand: The ``VecNormalize`` of the env in which it is about to act
    """
    if given is not None:
        return _load(given)
    env: Any = model.get_env() if hasattr(model, "get_env") else None
    found = [statistics for statistics in (unwrap_vec_normalize(env), at_hand, kept_statistics(model)) if statistics]
    for statistics in found:
        if not _is_blank(statistics):
            return statistics
    # Giving a model another env clears its last observation.
    has_learned_in_env = env is not None and model._last_obs is not None
    if not has_learned_in_env and _seems_normalized(model):
        raise ValueError(
            "This model was trained under VecNormalize, and its file does not hold the statistics. Pass them, or their "
            "file, as `vec_normalize` (in a command, --vec-normalize). If only rewards were normalised, pass "
            f"{NO_STATISTICS!r} there."
        )
    return found[0] if found else None


def _load(given: VecNormalize | str | os.PathLike) -> VecNormalize | None:
    statistics = given
    if isinstance(given, str | os.PathLike):
        if os.fspath(given) == NO_STATISTICS:
            return None
        statistics = load_from_pkl(os.fspath(given))
    if not isinstance(statistics, VecNormalize):
        raise ValueError(f"The statistics must be a VecNormalize or its file, but {given} is a {type(statistics).__name__}.")
    return statistics


def _is_blank(statistics: VecNormalize) -> bool:
    """Whether it should normalise observations, but is as new as its constructor has left it."""
    if not statistics.norm_obs:
        return False
    return all((moments.mean == 0).all() and (moments.var == 1).all() for moments in to_entries(statistics.obs_rms).values())


def _seems_normalized(model: Any) -> bool:
    """Under ``VecNormalize``, SB3 keeps an observation as the env gave it, beside the last one that the model saw."""
    if getattr(model, "_last_original_obs", None) is None:
        return False
    original = to_entries(model._last_original_obs)
    # An image of bytes that is normalised gets a space of floats.
    entries = space_entries(model.observation_space).items()
    boxes = {key: box for key, box in entries if isinstance(box, spaces.Box) and not is_image_space(box)}
    is_off_policy = isinstance(model, OffPolicyAlgorithm)
    if model._last_obs is None:
        if is_off_policy:
            return any(original[key].dtype == np.uint8 and box.low.min() < 0 for key, box in boxes.items())
        return bool(boxes)

    last = to_entries(model._last_obs)
    changed = {key for key in original if not np.array_equal(last[key], original[key], equal_nan=True)}
    suspects = [key for key in boxes if key in changed and last[key].dtype == np.float32]  # VecNormalize gives that type.
    if not suspects or not is_off_policy:
        return bool(suspects)

    # An off-policy model keeps two in any case. They are of one step under VecNormalize, and else of successive steps.
    images = find_image_keys(model.observation_space)
    if images and changed.isdisjoint(images):
        return True
    for key in suspects:
        has_left_bounds = _fits(original[key], boxes[key]) and not _fits(last[key], boxes[key])
        if has_left_bounds or original[key].dtype != np.float32:
            return True
    return False


def _fits(values: np.ndarray, box: spaces.Box) -> bool:
    return bool(((box.low <= values) & (values <= box.high)).all())
