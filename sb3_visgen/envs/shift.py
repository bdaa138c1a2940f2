"""Unseen splits for any environment with image observations."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_visgen.adapters.frame_stacks import with_frame_channels
from sb3_visgen.checks import own_arguments
from sb3_visgen.envs.effects import SHIFTS, ShiftFunction
from sb3_visgen.envs.shifter import Mask, ShiftedEpisode, Shifter, shift_name
from sb3_visgen.envs.vec_layers import frame_layout, wrap_frames
from sb3_visgen.observations.entries import from_entries, take_rows, to_entries
from sb3_visgen.observations.image import ValueRange
from sb3_visgen.observations.options import layout_options

STRENGTHS = (0.3, 0.6, 1.0)

# An env, or a function that makes one
EnvSource = gym.Env | VecEnv | Callable[[], gym.Env | VecEnv]


def is_factory(source: Any) -> bool:
    return callable(source) and not isinstance(source, gym.Env | VecEnv)


def as_env(env: Any) -> Any:
    """The env itself, or SB3's conversion of one from OpenAI's Gym."""
    try:
        return env if isinstance(env, gym.Env | VecEnv) else DummyVecEnv([lambda: env]).envs[0]
    except ValueError as error:
        raise ValueError(f"Expected a Gymnasium env, a VecEnv or a function that makes one, got {env!r}.") from error


def _shifter(space: gym.Space, arguments: Mapping[str, Any], layout: Mapping[str, Any]) -> Shifter:
    names = ("shift", "strength", "backgrounds", "mask", "background_ids")
    return Shifter(space, **{name: arguments[name] for name in names}, layout=layout)


class VisualShift(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Change how an environment's image observations look, and nothing else. Each episode draws its own change.

    A frame keeps its look as it moves through a stack, and a seed gives the same episodes as without the wrapper.
    Changes of colour leave depth and segmentations alone, and a moved camera moves them too.

    Given a ``VecEnv``, it returns a ``VecEnv``. The change is then made beneath any ``VecFrameStack``, ``VecNormalize``
    and ``VecTransposeImage``, as if the camera had seen it.

    :param env: An environment with an image, a stack of them, or a Dict that holds some. It may be plain, vectorised,
        or a function that makes one.
    :param shift: ``color``, ``lighting``, ``noise``, ``blur``, ``overlay``, ``rotate``, ``translate``, ``zoom``,
        ``perspective``, ``background``, or your own ``function(frame, strength, rng)``. That gets and returns floats in
        [0, 1] as (height, width, colours), and its generator repeats its draws for a whole episode.
    :param strength: From 0 (no change) to 1
    :param backgrounds: A folder of videos or photos for ``overlay`` and ``background``. By default it is a drifting texture.
    :param channels_first: As in ``VisGenExtractor``
    :param frame_channels: As in ``VisGenExtractor``
    :param image_keys: As in ``VisGenExtractor``
    :param value_range: The values of black and white. By default, the bounds of the space.
    :param mask: For ``background``, the newest frame's segmentation: a key of ``info`` or of the observation, or a
        function of a frame
    :param background_ids: The values of that segmentation which mean background
    :param depth_keys: As in ``VisGenExtractor``
    :param segmentation_keys: As in ``VisGenExtractor``
    """

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if is_factory(env):
            return cls(env(), *args, **kwargs)
        if not isinstance(env, VecEnv):
            return super().__new__(cls)
        call = inspect.signature(VisualShift.__init__).bind(None, env, *args, **kwargs)
        call.apply_defaults()
        layout = frame_layout(env, layout_options(call.arguments))
        return wrap_frames(env, lambda venv: _VecShift(venv, _shifter(venv.observation_space, call.arguments, layout)))

    def __init__(
        self,
        env: EnvSource,
        shift: str | ShiftFunction,
        strength: float = 0.5,
        backgrounds: str | os.PathLike | None = None,
        channels_first: bool | Mapping[str, bool] | None = None,
        frame_channels: int | Mapping[str, int] | None = None,
        image_keys: Sequence[str] | None = None,
        value_range: ValueRange | Mapping[str, ValueRange] | None = None,
        mask: Mask = None,
        background_ids: Sequence[int] = (0,),
        depth_keys: Sequence[str] | None = None,
        segmentation_keys: Sequence[str] | None = None,
    ) -> None:
        if is_factory(env):  # `__new__` has set this object up with the env that it made.
            return
        arguments = own_arguments(locals(), "env")
        gym.utils.RecordConstructorArgs.__init__(self, **arguments)
        gym.Wrapper.__init__(self, as_env(env))
        layout = with_frame_channels(layout_options(arguments), self.env)
        self._shifter = _shifter(self.observation_space, arguments, layout)
        self.shift, self.strength, self.visual_shift = shift, self._shifter.strength, self._shifter.name
        self._rng = self._shifter.generator(None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = self._shifter.generator(seed)
        self._episode = ShiftedEpisode(self._shifter, self._rng)
        return self._episode(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._episode(observation, info), reward, terminated, truncated, info


# `help`, and the check of a config's wrappers, read a class's arguments from its `__new__`.
vars(VisualShift.__new__)["__signature__"] = inspect.signature(VisualShift.__init__)


class _VecShift(VecEnvWrapper):
    """Gives what a ``VisualShift`` around each of its envs would."""

    def __init__(self, venv: VecEnv, shifter: Shifter) -> None:
        super().__init__(venv)
        normalize = unwrap_vec_normalize(venv)
        if normalize and normalize.norm_obs and not shifter.shapes.keys().isdisjoint(to_entries(normalize.obs_rms)):
            raise ValueError(
                f"Cannot reach the frames beneath {type(venv).__name__}, and VecNormalize has changed their colours. "
                "Shift the env before you wrap it in VecNormalize."
            )
        self._shifter = shifter
        self._seeds = list(getattr(venv.unwrapped, "_seeds", self._seeds))  # Those of `make_vec_env(seed=...)`
        self._rngs = [shifter.generator(None) for _ in range(self.num_envs)]
        self._episodes: dict[int, ShiftedEpisode] = {}

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        self._seeds = [None if seed is None else seed + env for env in range(self.num_envs)]
        return self.venv.seed(seed)

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == "visual_shift" or self.venv.has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "visual_shift":
            return [self._shifter.name for _ in self._get_indices(indices)]
        return self.venv.get_attr(attr_name, indices)

    def reset(self) -> VecEnvObs:
        for env, seed in enumerate(self._seeds):
            if seed is not None:
                self._rngs[env] = self._shifter.generator(seed)
        self._reset_seeds()
        return self._shifted(self.venv.reset(), np.ones(self.num_envs, dtype=bool), [{}] * self.num_envs)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        infos = list(infos)
        for env in np.flatnonzero(dones).tolist():
            if (last := infos[env].get("terminal_observation")) is not None:
                infos[env] = infos[env] | {"terminal_observation": self._episodes[env](last, infos[env])}
        return self._shifted(observations, dones, infos), rewards, dones, infos

    def _shifted(self, observations: Any, starts: np.ndarray, infos: list[dict[str, Any]]) -> Any:
        entries = {key: np.array(value) for key, value in to_entries(observations).items()}
        for env, info in enumerate(infos):
            if starts[env]:
                self._episodes[env] = ShiftedEpisode(self._shifter, self._rngs[env])
                info = getattr(self.unwrapped, "reset_infos", infos)[env]
            for key, value in to_entries(self._episodes[env](take_rows(observations, env), info)).items():
                entries[key][env] = value
        return from_entries(entries, observations)


def shift_grid(shifts: Sequence[str | ShiftFunction], strengths: Sequence[float]) -> dict[str, tuple[Any, float]]:
    if len({shift_name(shift, 0) for shift in shifts}) < len(set(shifts)):
        raise ValueError("Two shifts have the same name. Give each function its own.")
    return {shift_name(shift, strength): (shift, strength) for shift in shifts for strength in strengths}


def shifted_envs(
    make_env: EnvSource | str,
    shifts: Sequence[str | ShiftFunction] = SHIFTS,
    strengths: Sequence[float] = STRENGTHS,
    **kwargs: Any,
) -> dict[str, Any]:
    """
    Make ``{"train": env, "color_0.3": ..., ...}`` for ``evaluate_generalization``.

    :param make_env: A function that makes your env, plain or vectorised, or its id. Each name then gets a new one.
        If you pass the env itself, all names share it, and must be played one after another, as evaluation does.
    :param shifts: Which of :class:`VisualShift`'s changes
    :param strengths: The strengths of each
    :param kwargs: Further arguments of :class:`VisualShift`
    :return: An env for each name
    """
    source: Any = partial(gym.make, make_env) if isinstance(make_env, str) else make_env
    shifted = {name: VisualShift(source, *setting, **kwargs) for name, setting in shift_grid(shifts, strengths).items()}
    return {"train": source() if is_factory(source) else source, **shifted}
