"""Make an evaluation env show a model what it saw in training."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_visgen.adapters.frame_stacks import copy_wrapper
from sb3_visgen.adapters.statistics import Normalization, find_statistics
from sb3_visgen.envs.vec_layers import layers
from sb3_visgen.evaluation.episodes import SeedEachEpisode
from sb3_visgen.evaluation.space_checks import check_spaces
from sb3_visgen.observations.entries import space_entries, space_shapes, to_entries


def unwrap_model(predictor: Any) -> Any:
    """The algorithm or policy behind a predictor such as ``MonteCarloPredictor``."""
    while hasattr(getattr(predictor, "model", None), "predict"):
        predictor = predictor.model
    return predictor


def vectorize(envs: list[gym.Env], model: Any) -> VecEnv:
    """A VecEnv whose episode ``k`` has seed ``seed + k`` however many envs play, with Gymnasium's stack if needed."""
    wanted = getattr(unwrap_model(model), "observation_space", None)
    if isinstance(wanted, spaces.Box) and wanted.shape and wanted.shape[1:] == envs[0].observation_space.shape:
        envs = [gym.wrappers.FrameStackObservation(env, wanted.shape[0]) for env in envs]
    return DummyVecEnv([lambda env=env: SeedEachEpisode(env, len(envs)) for env in envs])  # type: ignore[misc]


def _frozen(statistics: VecNormalize, venv: VecEnv) -> VecNormalize:
    normalize = copy_wrapper(statistics)
    if normalize.norm_obs and space_shapes(normalize.observation_space) != space_shapes(venv.observation_space):
        raise ValueError(
            f"The VecNormalize statistics are for {space_shapes(normalize.observation_space)}, but the env gives "
            f"{space_shapes(venv.observation_space)}. Wrap the env as in training, up to VecNormalize."
        )
    # Images that it normalises have another space outside than inside, so `set_venv` would refuse them.
    space = normalize.observation_space if normalize.norm_obs else venv.observation_space
    VecEnvWrapper.__init__(normalize, venv, space)
    normalize.returns = np.zeros(venv.num_envs)
    normalize.training = normalize.norm_reward = False
    return normalize


def _transposed(venv: VecEnv) -> VecEnv:
    images = [space for space in space_entries(venv.observation_space).values() if is_image_space(space)]
    channels_last = images and not any(is_image_space_channels_first(space) for space in images)  # type: ignore[arg-type]
    return VecTransposeImage(venv) if channels_last else venv


def _reshaped(venv: VecEnv, wanted: spaces.Space, model: Any) -> VecEnv:
    """Add the frame stack and transposition, if any, that give the env's observations the wanted shapes."""

    def fits(candidate: VecEnv) -> bool:
        return space_shapes(candidate.observation_space) == space_shapes(wanted)

    transposed = _transposed(venv)
    candidates = [venv, transposed]
    given, parts = space_entries(venv.observation_space), space_entries(wanted)
    if given.keys() == parts.keys() and all(isinstance(part, spaces.Box) for part in (*given.values(), *parts.values())):
        n_stack = spaces.flatdim(wanted) // spaces.flatdim(venv.observation_space)
        if n_stack > 1:
            last = VecFrameStack(venv, n_stack)
            first = VecFrameStack(transposed, n_stack, "first" if transposed is venv else None)
            if transposed is not venv and fits(last) and fits(first):
                return first if _has_frames_first(model, transposed.observation_space) else last
            candidates += [last, _transposed(last), first]
    return next(filter(fits, candidates), venv)


def _repeats_along(values: np.ndarray, axis: int, lag: int) -> bool:
    """Whether values that are ``lag`` apart along the axis are clearly more alike than neighbours."""
    values = np.moveaxis(values, axis, 0)
    at_lag = np.abs(values[lag:] - values[:-lag]).mean()
    between_neighbors = np.abs(values[1:] - values[:-1]).mean()
    return bool(at_lag < 0.8 * between_neighbors)


def _has_frames_first(model: Any, frame_space: spaces.Space) -> bool:
    """
    Tell the order of a stack that has as many channels as rows and columns, such as 16 RGB frames of 48x48.

    Unless its extractor says, the last observation in the model's file does. Along the channels, a value is most like
    that of the next frame, while along the rows and columns it is most like its neighbour.
    """
    key, frame = next((key, entry) for key, entry in space_entries(frame_space).items() if is_image_space(entry))
    stated = getattr(getattr(model, "policy", model), "features_extractor_kwargs", {}).get("channels_first")
    if isinstance(stated, Mapping):
        stated = stated.get(key)
    if stated is not None:
        return bool(stated)
    if getattr(model, "_last_obs", None) is not None:
        stacks, lag = to_entries(model._last_obs)[key].astype(float), frame.shape[0]  # type: ignore[index]
        first, last = _repeats_along(stacks, 1, lag), _repeats_along(stacks, 3, lag)
        if first != last:
            return first
    raise ValueError(
        f"The model's {key!r} has as many channels as rows and columns, so its file does not tell in which order the frames "
        "were stacked. Wrap the env as in training: in VecFrameStack, with or without VecTransposeImage inside it."
    )


def _with_training_layers(venv: VecEnv, model: Any, statistics: VecNormalize | None) -> VecEnv:
    """Add each layer of the model's training env that fits. ``statistics`` go in last if none of those took them."""
    training_env = model.get_env() if hasattr(model, "get_env") else None
    for layer in layers(training_env):
        if space_shapes(layer.venv.observation_space) != space_shapes(venv.observation_space):
            continue
        if isinstance(layer, VecFrameStack):
            venv = VecFrameStack(venv, layer.stacked_obs.n_stack, _order(layer.stacked_obs))
        elif isinstance(layer, VecTransposeImage) and not layer.skip:
            venv = _transposed(venv)
        elif isinstance(layer, VecNormalize) and statistics is not None:
            venv, statistics = _frozen(statistics, venv), None
    if statistics is not None and statistics.norm_obs:
        venv = _frozen(statistics, _reshaped(venv, statistics.observation_space, model))
    return venv


def match_training(venv: VecEnv, predictor: Any, normalization: Normalization = None) -> VecEnv:
    """
    Add the frame stack, normalisation and transposition that ``venv`` lacks, or raise an error that names the mismatch.

    They are copied from the model's training env if it has one, and else inferred from its observation space.
    """
    model = unwrap_model(predictor)
    in_env = unwrap_vec_normalize(venv)
    statistics = find_statistics(model, normalization, in_env)
    normalizes = statistics is not None and statistics.norm_obs
    if in_env is None and normalization is not None and not normalizes:
        # It changes nothing, but tells whoever plays this env next that the model needs no statistics.
        venv = in_env = VecNormalize(venv, training=False, norm_obs=False, norm_reward=False)
    if in_env is not None and (in_env.norm_obs or not normalizes):
        if statistics is not None and normalizes:
            in_env.obs_rms = copy.deepcopy(statistics.obs_rms)
        statistics = None
    given, venv = venv, _with_training_layers(venv, model, statistics)

    wanted = getattr(model, "observation_space", None)
    if wanted is None:
        return venv
    venv = _reshaped(venv, wanted, model)
    if isinstance(predictor, BaseAlgorithm | BasePolicy) or type(predictor).__module__.startswith("sb3_visgen."):
        return check_spaces(venv, model)
    # A user's own predictor may prepare observations itself, so it gets the env's unless ours fit the model that it holds.
    if space_shapes(venv.observation_space) != space_shapes(wanted):
        return given
    if venv.observation_space != wanted:
        warnings.warn(f"The model observes {wanted}, but the env gives {venv.observation_space}.", stacklevel=1)
    return venv


def _order(stacks: Any) -> Any:
    if hasattr(stacks, "sub_stacked_observations"):
        return {key: _order(part) for key, part in stacks.sub_stacked_observations.items()}
    return "first" if stacks.channels_first else "last"
