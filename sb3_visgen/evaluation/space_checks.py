"""Make sure that an env speaks in the shapes and units that a model has learnt."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, maybe_transpose
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.observations.entries import from_entries, space_entries, space_shapes, to_entries
from sb3_visgen.observations.image import MAX_RANGE

Range = tuple[float, float]

# Finite bounds that differ by this factor are in other units, such as metres and millimetres.
_OTHER_UNITS = 10


def check_spaces(venv: VecEnv, model: Any) -> VecEnv:
    """Raise if the shapes or the actions differ. If only types or bounds do, the result checks the units at each reset."""
    wanted, given = space_entries(model.observation_space), space_entries(venv.observation_space)
    if wanted.keys() != given.keys() or not all(_fits(given[key], wanted[key]) for key in wanted):
        raise ValueError(
            f"The model observes {space_shapes(model.observation_space)}, but the env gives "
            f"{space_shapes(venv.observation_space)}. Resize, stack and wrap the env as in training."
        )
    actions = getattr(model, "action_space", venv.action_space)
    if not _mean_the_same(actions, venv.action_space):
        raise ValueError(f"The model acts in {actions}, but the env in {venv.action_space}. Wrap the env as in training.")
    return venv if wanted == given else _UnitCheck(venv, model)


def _fits(given: Any, wanted: Any) -> bool:
    """SB3's ``predict`` transposes any channels-last image for a model that has learnt from bytes."""
    return given.shape == wanted.shape or (is_image_space(wanted) and given.shape == (*wanted.shape[1:], wanted.shape[0]))


def _mean_the_same(learnt: Any, given: Any) -> bool:
    """For action spaces. An env that takes any value, as under Gymnasium's ``ClipAction``, says nothing of its units."""
    if isinstance(learnt, spaces.Box) and isinstance(given, spaces.Box) and learnt.shape == given.shape:
        takes_any_value = not (given.is_bounded("below") or given.is_bounded("above"))
        return takes_any_value or _differing_ranges(learnt, given) is None
    if isinstance(learnt, spaces.Discrete) and isinstance(given, spaces.Discrete):
        return bool(learnt.n == given.n)
    if isinstance(learnt, spaces.MultiDiscrete) and isinstance(given, spaces.MultiDiscrete):
        return np.array_equal(learnt.nvec, given.nvec)
    return bool(learnt == given)


def _differing_ranges(first: Any, second: Any) -> tuple[Range, Range] | None:
    """The range that each of two Boxes gives to the values about which they disagree by more than a tenth."""
    if first.shape != second.shape:
        second = spaces.Box(*(np.moveaxis(bound, -1, 0) for bound in (second.low, second.high)), dtype=second.dtype)
    bounds = np.array([[box.low, box.high] for box in (first, second)], dtype=float).clip(-1e30, 1e30)
    differ = (np.abs(bounds[0] - bounds[1]) > 0.1 * (bounds[:, 1] - bounds[:, 0]).min(0)).any(0)
    if not differ.any():
        return None
    ranges = [(float(box.low[differ].min()), float(box.high[differ].max())) for box in (first, second)]
    return ranges[0], ranges[1]


def _belongs_to_other(values: np.ndarray | None, declared: Range, other: Range) -> bool:
    """Whether values show that their space is declared wrongly or loosely, and that their true range is the other one."""
    if values is None:
        return False
    low, high, width = float(values.min()), float(values.max()), other[1] - other[0]
    fills_other = other[0] <= low and high <= other[1] and high - low > width / 16
    is_wrong = low < declared[0] or high > declared[1]
    is_loose = declared[1] - declared[0] > 4 * width
    return fills_other and (is_wrong or is_loose)


class _UnitCheck(VecEnvWrapper):
    """Declared bounds are often wrong, so the model's last observation in training and the env's first have a say too."""

    def __init__(self, venv: VecEnv, model: Any) -> None:
        super().__init__(venv, model.observation_space)
        self._model = model

    def reset(self) -> VecEnvObs:
        observations = self.venv.reset()
        given, first = space_entries(self.venv.observation_space), to_entries(observations)
        last = to_entries(getattr(self._model, "_last_obs", None))
        for key, wanted in space_entries(self.observation_space).items():
            if isinstance(wanted, spaces.Box) and isinstance(given[key], spaces.Box):
                self._check(key, wanted, given[key], last.get(key), first[key])
        return self._transposed(observations)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        return self._transposed(observations), rewards, dones, infos

    def _transposed(self, observations: Any) -> Any:
        wanted = space_entries(self.observation_space)
        entries = {key: maybe_transpose(values, wanted[key]) for key, values in to_entries(observations).items()}
        return from_entries(entries, observations)

    def _check(self, key: str, wanted: spaces.Box, given: Any, last: np.ndarray | None, first: np.ndarray) -> None:
        if (ranges := _differing_ranges(wanted, given)) is None:
            return
        learnt, declared = ranges
        if _belongs_to_other(last, learnt, declared) != _belongs_to_other(first, declared, learnt):
            return
        message = (
            f"The model observes {key!r} as {wanted.dtype} from {learnt[0]:g} to {learnt[1]:g}, but the env gives "
            f"{given.dtype} from {declared[0]:g} to {declared[1]:g}. Scale it as in training, or pass the model's "
            "`vec_normalize` statistics."
        )
        # A depth or a position may keep its units under other bounds, and an unbounded picture may too.
        image = model_spec(self._model).images.get(key)
        is_picture = image is not None and image.is_all_color
        if is_picture and (np.isfinite(ranges).all() or wanted.dtype.kind != given.dtype.kind):
            raise ValueError(message)
        narrow, wide = sorted(high - low for low, high in ranges)
        if _OTHER_UNITS * narrow <= wide < MAX_RANGE:
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)
