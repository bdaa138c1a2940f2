"""Make an evaluation env show a model what it saw in training."""

import copy
import os
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_visgen.common.observations import space_entries, space_shapes

Normalization = VecNormalize | str | os.PathLike | None


class _SeedEachEpisode(gym.Wrapper):
    """After a seeded reset, each later one takes the next seed, ``stride`` further on."""

    def __init__(self, env: gym.Env, stride: int) -> None:
        super().__init__(env)
        self._stride = stride
        self._seed: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._seed = seed if seed is not None or self._seed is None else self._seed + self._stride
        return self.env.reset(seed=self._seed, **({} if options is None else {"options": options}))


def unwrap_model(predictor: Any) -> Any:
    """The algorithm or policy behind a predictor such as ``MonteCarloPredictor``."""
    while hasattr(predictor, "model"):
        predictor = predictor.model
    return predictor


def vectorize(envs: list[gym.Env], model: Any) -> VecEnv:
    """A VecEnv whose episode ``k`` has seed ``seed + k`` however many envs play, with Gymnasium's stack if needed."""
    wanted = getattr(unwrap_model(model), "observation_space", None)
    if isinstance(wanted, spaces.Box) and wanted.shape[1:] == envs[0].observation_space.shape:
        envs = [gym.wrappers.FrameStackObservation(env, wanted.shape[0]) for env in envs]
    return DummyVecEnv([lambda env=env: _SeedEachEpisode(env, len(envs)) for env in envs])  # type: ignore[misc]


def _layers(venv: VecEnv | None) -> Iterator[VecEnvWrapper]:
    """The wrappers of a VecEnv, innermost first."""
    if isinstance(venv, VecEnvWrapper):
        yield from _layers(venv.venv)
        yield venv


def _describe(space: spaces.Space) -> dict[str, tuple[Any, str]]:
    return {key: (entry.shape, str(entry.dtype)) for key, entry in space_entries(space).items()}


def _frozen(statistics: VecNormalize, venv: VecEnv) -> VecNormalize:
    normalize = VecNormalize.__new__(VecNormalize)
    vars(normalize).update(vars(statistics))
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


def _reshaped(venv: VecEnv, wanted: spaces.Space) -> VecEnv:
    """Add the frame stack and transposition, if any, that give the env's observations the wanted shapes."""
    candidates = [venv]
    if all(isinstance(space, spaces.Box) for space in space_entries(venv.observation_space).values()):
        n_stack = spaces.flatdim(wanted) // spaces.flatdim(venv.observation_space)
        candidates += [VecFrameStack(venv, n_stack)] if n_stack > 1 else []
    candidates += [_transposed(candidate) for candidate in candidates]
    return next(
        (candidate for candidate in candidates if space_shapes(candidate.observation_space) == space_shapes(wanted)), venv
    )


def match_training(venv: VecEnv, predictor: Any, normalization: Normalization = None) -> VecEnv:
    """
    Add the frame stack, normalisation and transposition that ``venv`` lacks, or raise an error that names the mismatch.

    They are copied from the model's training env if it has one, and else inferred from its observation space.
    """
    model = unwrap_model(predictor)
    wanted = getattr(model, "observation_space", None)
    training_env = model.get_env() if hasattr(model, "get_env") else None
    statistics = load_from_pkl(os.fspath(normalization)) if isinstance(normalization, str | os.PathLike) else normalization
    if statistics is None and training_env is not None:
        statistics = unwrap_vec_normalize(training_env)

    if (own := unwrap_vec_normalize(venv)) is not None:
        if statistics is not None and statistics.norm_obs:
            own.obs_rms = copy.deepcopy(statistics.obs_rms)
        statistics = None
    elif statistics is None and isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None:
        warnings.warn(
            "This model was trained under VecNormalize. If that normalised observations, pass `vec_normalize`.", stacklevel=3
        )

    for layer in _layers(training_env):
        fits = space_shapes(layer.venv.observation_space) == space_shapes(venv.observation_space)
        if fits and isinstance(layer, VecFrameStack):
            venv = VecFrameStack(venv, layer.stacked_obs.n_stack, _order(layer.stacked_obs))
        elif fits and isinstance(layer, VecTransposeImage):
            venv = VecTransposeImage(venv, layer.skip)
        elif fits and isinstance(layer, VecNormalize) and statistics is not None:
            venv, statistics = _frozen(statistics, venv), None

    if statistics is not None and statistics.norm_obs:
        venv = _frozen(statistics, _reshaped(venv, statistics.observation_space))
    if wanted is not None:
        venv = _reshaped(venv, wanted)
        _check_spaces(venv, model)
    return venv


def _order(stacks: Any) -> Any:
    if hasattr(stacks, "sub_stacked_observations"):
        return {key: _order(part) for key, part in stacks.sub_stacked_observations.items()}
    return "first" if stacks.channels_first else "last"


def _check_spaces(venv: VecEnv, model: Any) -> None:
    ours, theirs = _describe(venv.observation_space), _describe(model.observation_space)
    if ours != theirs:
        same_shapes = space_shapes(venv.observation_space) == space_shapes(model.observation_space)
        cause = "Pass the model's `vec_normalize` statistics, or scale" if same_shapes else "Resize, stack and wrap"
        raise ValueError(f"The model observes {theirs}, but the env gives {ours}. {cause} the env as in training.")
    if getattr(model, "action_space", venv.action_space) != venv.action_space:
        raise ValueError(f"The model acts in {model.action_space}, but the env in {venv.action_space}.")
