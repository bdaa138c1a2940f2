"""A teacher that observes something other than the student does."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_visgen.evaluation.matching import Normalization, match_training
from sb3_visgen.observations.entries import take_rows
from sb3_visgen.patching import patch

# A key of `info`, or a function of one env's observation and `info`.
TeacherObservation = str | Callable[[Any, dict[str, Any]], Any]


def current_infos(venv: VecEnv, dones: np.ndarray, infos: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that belong to the observations that a step has returned, which after an episode's end are a reset's."""
    return [first if done else info for done, info, first in zip(dones, infos, venv.unwrapped.reset_infos, strict=True)]


class TeacherView(VecEnvWrapper):
    """Returns what the teacher observes, and keeps what the student does in ``student_obs``."""

    def __init__(self, venv: VecEnv, teacher: BaseAlgorithm, observe: TeacherObservation) -> None:
        super().__init__(venv, teacher.observation_space)
        self._observe = observe

    def reset(self) -> VecEnvObs:
        return self._convert(self.venv.reset(), self.unwrapped.reset_infos)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        current = current_infos(self, dones, infos)
        infos = [{key: value for key, value in info.items() if key != "terminal_observation"} for info in infos]
        return self._convert(obs, current), rewards, dones, infos

    def _convert(self, obs: Any, infos: list[dict[str, Any]]) -> Any:
        self.student_obs = obs
        rows = []
        for env, info in enumerate(infos):
            if callable(self._observe):
                rows.append(self._observe(take_rows(obs, env), info))
            elif self._observe in info:
                rows.append(info[self._observe])
            else:
                raise ValueError(f"`teacher_observation={self._observe!r}`, but the env's `info` has only {list(info)}.")
        return {key: np.stack([row[key] for row in rows]) for key in rows[0]} if isinstance(rows[0], dict) else np.stack(rows)


def match_teacher(venv: VecEnv, teacher: BaseAlgorithm, statistics: Normalization) -> VecEnv:
    """The env as the teacher observes it, from one that matches a student, or from a ``TeacherView`` of that."""
    if isinstance(venv, TeacherView):
        with patch(venv, "venv", venv.unwrapped):  # Or the student's VecNormalize would be taken for the teacher's.
            return match_training(venv, teacher, statistics)
    if match_training(venv, teacher, statistics) is not venv:
        raise ValueError(
            "The teacher was trained with another VecNormalize or frame stack than the student has. Give the student's env "
            "the same wrappers, or say with `teacher_observation` what the teacher observes."
        )
    return venv
