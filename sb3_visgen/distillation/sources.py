"""Turn what a user passes as the frames into a source."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

from sb3_visgen.adapters.frame_stacks import keep_frame_channels
from sb3_visgen.adapters.specs import acting_spec
from sb3_visgen.adapters.statistics import Normalization, find_statistics, keep_statistics
from sb3_visgen.checks import as_count
from sb3_visgen.distillation.agents import AlgorithmAgent, sb3_model
from sb3_visgen.distillation.env_frames import EnvFrames
from sb3_visgen.distillation.recorded.opening import open_episodes, own_spec
from sb3_visgen.distillation.recorded.reading import is_recorded
from sb3_visgen.distillation.teacher import TeacherObservation, TeacherView, match_teacher
from sb3_visgen.evaluation.evaluate import describe_env
from sb3_visgen.evaluation.playing import open_matching_env
from sb3_visgen.evaluation.sources import default_n_envs
from sb3_visgen.observations.entries import space_shapes
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.recordings import Recordings


@dataclass
class SourceOptions:
    """The arguments of ``robustify`` that bear on its frames."""

    n_states: int | None
    n_envs: int | None
    has_own_student: bool
    teacher_observation: TeacherObservation | None
    vec_normalize: Normalization
    layout: dict[str, Any]
    seed: int

    def __post_init__(self) -> None:
        if self.n_states is not None:
            self.n_states = as_count("n_states", self.n_states)
        if self.teacher_observation is not None and not self.has_own_student:
            raise ValueError("With `teacher_observation`, pass a `student` that observes what the env gives.")


@contextmanager
def open_source(
    frames: Any, teacher: Agent, student: Agent, options: SourceOptions
) -> Iterator[tuple[FrameSource, ObservationSpec]]:
    """Yield the source, and what the student observes in it. An SB3 student keeps a record of both."""
    if (model := sb3_model(student)) is not None and options.layout:
        vars(model)["observation_layout"] = getattr(model, "observation_layout", {}) | options.layout
    with ExitStack() as stack:
        if isinstance(frames, FrameSource) or is_recorded(frames):
            source, spec = _open_without_env(frames, teacher, student, options)
        else:
            source, spec = stack.enter_context(_open_env(frames, teacher, student, options))
        student.connect(spec)
        if options.teacher_observation is None:
            teacher.connect(spec)
        yield source, spec


def env_source(env: Any) -> Any:
    """An env id as a function that makes the env, and any other env as it is."""
    return partial(_make, env) if isinstance(env, str) else env


def _make(env_id: str) -> gym.Env:
    try:
        return gym.make(env_id)
    except gym.error.Error as error:
        if not isinstance(error, gym.error.UnregisteredEnv) and "Malformed environment ID" not in str(error):
            raise
        raise ValueError(f"{env_id!r} is neither a path that exists nor the id of an env. {error}") from error


def _open_without_env(
    frames: Any, teacher: Agent, student: Agent, options: SourceOptions
) -> tuple[FrameSource, ObservationSpec]:
    if options.teacher_observation is not None:
        raise ValueError("`teacher_observation` needs an env.")
    statistics = find_statistics(sb3_model(student), options.vec_normalize)
    if isinstance(frames, FrameSource):
        source, spec = frames, own_spec(student, statistics, options.layout)
        spec = spec or ObservationSpec.infer(frames.observation_space, **options.layout)
        _check_alike("The source gives", frames.observation_space, spec)
    else:
        episodes, spec = open_episodes(frames, student, statistics, options.layout, options.n_states)
        source = Recordings(episodes, spec.space)
    if options.has_own_student:
        _check_teacher(teacher, spec, options)
    _record(student, {"env": type(source).__name__}, statistics)
    return source, spec


def _check_alike(subject: str, space: gym.Space, spec: ObservationSpec) -> None:
    if space_shapes(space) != space_shapes(spec.space):
        raise ValueError(
            f"{subject} {space_shapes(space)}, but the agent that is trained observes {space_shapes(spec.space)}."
        )


def _check_teacher(teacher: Agent, spec: ObservationSpec, options: SourceOptions) -> None:
    """Without an env, it gets the batches of its student."""
    own = own_spec(teacher, find_statistics(sb3_model(teacher), options.vec_normalize), {})
    if own is None:
        return
    _check_alike("The teacher observes", own.space, spec)
    ours, theirs = spec.standardized, own.standardized
    if ours.keys() != theirs.keys() or not all(np.array_equal(ours[key].mean, theirs[key].mean) for key in ours):
        raise ValueError("The teacher was trained with another VecNormalize than the student has, which needs an env.")


@contextmanager
def _open_env(env: Any, teacher: Agent, student: Agent, options: SourceOptions) -> Iterator[tuple[EnvFrames, ObservationSpec]]:
    n_envs = options.n_envs
    if n_envs is None:
        n_envs = default_n_envs(env, 10) if isinstance(env, str) else 1
    made_from = env_source(env)
    observe, model = options.teacher_observation, sb3_model(student)
    statistics = options.vec_normalize if observe is None else None
    with open_matching_env(made_from, model, statistics, as_count("n_envs", n_envs)) as venv:
        view = None if observe is None else TeacherView(venv, teacher.model, observe)
        teacher_env = venv
        if options.has_own_student:
            teacher_env = match_teacher(view or venv, sb3_model(teacher), options.vec_normalize)
        spec = acting_spec(model, venv, options.layout)
        _record(student, describe_env(venv), unwrap_vec_normalize(venv))
        if model is not None:
            keep_frame_channels(model, venv)
        yield EnvFrames(teacher, spec, venv, teacher_env, view, made_from, options.n_states, options.seed), spec


def _record(student: Agent, origin: dict[str, Any], statistics: VecNormalize | None = None) -> None:
    """As plain data, so that the model still loads without this package."""
    if isinstance(student, AlgorithmAgent):
        vars(student.model)["distilled_on"] = [*getattr(student.model, "distilled_on", []), origin]
        keep_statistics(student.model, statistics)
