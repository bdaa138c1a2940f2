"""Unseen splits for any environment with image observations."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from typing_extensions import Unpack

from sb3_visgen.envs.effects import SHIFTS, ShiftFunction
from sb3_visgen.envs.shift_wrappers import ShiftedEnv, ShiftedVecEnv
from sb3_visgen.envs.shifter import Mask, Shifter, shift_name
from sb3_visgen.envs.vec_layers import wrap_frames
from sb3_visgen.observations.options import Layout, check_layout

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


def make_if_factory(source: Any) -> gym.Env | VecEnv:
    return as_env(source() if is_factory(source) else source)


def VisualShift(
    env: EnvSource,
    shift: str | ShiftFunction,
    strength: float = 0.5,
    backgrounds: str | os.PathLike | None = None,
    *,
    mask: Mask = None,
    background_ids: Sequence[int] = (0,),
    **layout: Unpack[Layout],
) -> Any:
    """
    Change how an environment's image observations look, and nothing else. Each episode draws its own change.

    A frame keeps its look as it moves through a stack, and a seed gives the same episodes as without the wrapper.
    Changes of colour leave depth and segmentations alone, and a moved camera moves them too.

    In a ``VecEnv``, the change is made beneath any ``VecFrameStack``, ``VecNormalize`` and ``VecTransposeImage``, as if the
    camera had seen it.

    :param env: An environment with an image, a stack of them, or a Dict that holds some. It may be plain, vectorised,
        or a function that makes one.
    :param shift: ``color``, ``lighting``, ``noise``, ``blur``, ``overlay``, ``objects``, ``bump``, ``rotate``, ``translate``,
        ``zoom``, ``perspective``, ``background``, or your own ``function(frame, strength, rng)``. That gets and returns floats
        in [0, 1] as (height, width, colours), and its generator repeats its draws for a whole episode.
    :param strength: From 0 (no change) to 1
    :param backgrounds: A folder of videos or photos for ``overlay`` and ``background``. By default it is a drifting texture.
    :param mask: For ``background``, the newest frame's segmentation: a key of ``info`` or of the observation, or a
        function of a frame
    :param background_ids: The values of that segmentation which mean background
    :param layout: Options that describe the observation (see ``docs/observations.md``)
    :return: A Gymnasium wrapper around a plain env, or a ``VecEnv`` around a vectorised one
    """
    options: dict[str, Any] = check_layout(layout)
    options.update(strength=strength, backgrounds=backgrounds, mask=mask, background_ids=background_ids)
    env = make_if_factory(env)
    if isinstance(env, VecEnv):
        shifter = Shifter(env, shift, **options)
        return wrap_frames(env, partial(ShiftedVecEnv, shifter=shifter))
    return ShiftedEnv(env, shift, **options)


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
    :param shifts: Which of :func:`VisualShift`'s changes
    :param strengths: The strengths of each
    :param kwargs: Further arguments of :func:`VisualShift`
    :return: An env for each name
    """
    source: Any = partial(gym.make, make_env) if isinstance(make_env, str) else make_env
    shifted = {name: VisualShift(source, *setting, **kwargs) for name, setting in shift_grid(shifts, strengths).items()}
    return {"train": source() if is_factory(source) else source, **shifted}
