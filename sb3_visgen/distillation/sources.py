"""Turn what a user passes as the frames into a source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

from sb3_visgen.adapters.frame_stacks import keep_frame_channels
from sb3_visgen.adapters.specs import acting_spec
from sb3_visgen.adapters.statistics import Normalization, keep_statistics
from sb3_visgen.checks import as_count
from sb3_visgen.distillation.agents import AlgorithmAgent, sb3_model
from sb3_visgen.distillation.env_frames import EnvFrames
from sb3_visgen.distillation.teacher import TeacherObservation, TeacherView, match_teacher
from sb3_visgen.evaluation.evaluate import describe_env
from sb3_visgen.evaluation.playing import open_matching_env
from sb3_visgen.evaluation.sources import default_n_envs
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Agent, FrameSource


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
    if isinstance(frames, FrameSource):
        if options.teacher_observation is not None:
            raise ValueError("`teacher_observation` needs an env.")
        _record(student, {"env": type(frames).__name__})
        yield frames, ObservationSpec.infer(frames.observation_space, **options.layout)
    else:
        with _open_env(frames, teacher, student, options) as opened:
            yield opened


@contextmanager
def _open_env(env: Any, teacher: Agent, student: Agent, options: SourceOptions) -> Iterator[tuple[EnvFrames, ObservationSpec]]:
    n_envs = options.n_envs
    if n_envs is None:
        n_envs = default_n_envs(env, 10) if isinstance(env, str) else 1
    made_from = partial(gym.make, env) if isinstance(env, str) else env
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
