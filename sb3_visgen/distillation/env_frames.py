"""An env as a source of frames: collect states, mostly where the student goes, and have the teacher label them."""

import itertools
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.distillation.dataset import Dataset
from sb3_visgen.distillation.identity import describe_origin
from sb3_visgen.distillation.masks import stack_masks
from sb3_visgen.distillation.predictors import predictor_of
from sb3_visgen.distillation.raw_pixels import RawPixels
from sb3_visgen.distillation.teacher import TeacherView, current_infos
from sb3_visgen.distillation.trial_looks import TrialLooks
from sb3_visgen.evaluation import SplitResult, evaluate_generalization
from sb3_visgen.evaluation.playing import Step, play, preserve_training_state
from sb3_visgen.observations.entries import map_entries, take_rows, to_entries, to_tensors
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Agent, Batch, Context, FrameSource, Outputs
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.outputs import to_columns
from sb3_visgen.robust.seen_check import SeenCheck
from sb3_visgen.robust.tolerance import Tolerance, fit_tolerance

# On how many steps the student sees an augmented image when it acts
_AUGMENTED_STEPS = 0.5
_LONG_EPISODE, _N_SHORT_EPISODES = 60, 3
# Sampled actions explore, but may never reach the states of the best ones, such as a car's full speed. They take turns.
_STEPS_PER_TURN = 100
# The dataset has room for so many episodes of each env that it follows.
_EPISODES_PER_ENV = 2
# Returns that agree in so many decimals count as equal.
_DECIMALS = 4
# The teacher plays in trial looks once this share of the dataset is full, if that has room for so many states.
_CLEAN_SHARE, _MIN_TRIAL_STATES = 0.5, 1000


def play_episodes(model: Any, venv: VecEnv, n_episodes: int, seed: int) -> SplitResult:
    return evaluate_generalization(model, {"train": venv}, n_episodes, seed=seed, video_length=0)["train"]


def _to_arrays(observations: Any) -> Any:
    return map_entries(lambda x: (x.float() if x.is_floating_point() else x).cpu().numpy(), observations)


class EnvFrames(FrameSource):
    """
    The teacher acts at first. Then the student does, often on augmented images, so that it meets its own mistakes.

    For a first front end the teacher collects all, and half of it in :class:`TrialLooks`. The stored frames are unchanged.

    To see each observation before the action, this plays the env itself, and so has SB3's ``model`` and ``predict``.

    :param venv: The env as the student observes it
    :param teacher_env: The same env as the teacher observes it
    :param view: The wrapper in that which keeps what the student observes, if the two differ
    :param made_from: The env as the user has passed it
    """

    shows_best_play = True

    def __init__(
        self,
        teacher: Agent,
        spec: ObservationSpec,
        venv: VecEnv,
        teacher_env: VecEnv,
        view: TeacherView | None,
        made_from: Any,
        n_states: int | None,
        seed: int,
    ) -> None:
        self.observation_space, self.venv = spec.space, venv
        self._teacher, self.model = teacher, predictor_of(teacher, teacher_env)
        self._teacher_env, self._view, self._made_from = teacher_env, view, made_from
        self._given_n_states, self._seed = n_states, seed
        self.suits_teacher = view is None
        self._pixels = RawPixels(venv, spec)
        self._student_acts = False
        self._memory: th.Tensor | None = None
        self._masks: dict[str, th.Tensor] = {}
        self._returns: set[float] = set()

    def connect(self, student: Agent, mix: Mix, n_states: int) -> None:
        self._n_states = self._given_n_states or n_states
        self._student, self._mix = predictor_of(student, self.venv), mix
        self._dataset = Dataset(self.observation_space, self._n_states, self.venv.num_envs, student.window)
        self._steps, self._memory = self._collecting(), None
        gets_first_front_end = student.front_end is not None and self._teacher.find_front_end() is None
        self._has_trials = gets_first_front_end and self.suits_teacher and self._n_states >= _MIN_TRIAL_STATES
        self._looks: TrialLooks | None = None
        # The harm of the look and the return, for each whole episode of the teacher
        self._played: list[tuple[float, float]] = []

    def sample(self, n: int, window: int) -> Batch:
        return self._dataset.sample(n, self._mix.device)

    @property
    def filled(self) -> float:
        return self._dataset.size / self._dataset.capacity

    def prepare(self, max_seconds: float) -> None:
        """
        Meet any fault of the env or lack of memory before the long work, and choose how many envs the dataset follows.

        Shared among too many, its states would all be from the start of an episode. So the teacher plays until half of
        the envs have ended an episode, or for ``max_seconds``, to show how long they are.
        """
        deadline, n_envs = time.monotonic() + max_seconds, self.venv.num_envs
        with preserve_training_state(self.model, self._seed):
            next(self._episodes())
            self._memory, self._masks = None, {}
            n_followed, has_ended = n_envs, np.zeros(n_envs, bool)
            steps, length = play(self.model, self._teacher_env, self._seed, deterministic=False), 0
            while n_followed > 1 and has_ended.mean() < 0.5 and time.monotonic() < deadline:
                has_ended |= next(steps).dones
                length += 1
                n_followed = min(n_envs, self._n_states // (_EPISODES_PER_ENV * length))
        self._dataset.clear(max(n_followed, 1))

    def grow(self, share: float, max_seconds: float, is_training: bool) -> None:
        dataset, deadline = self._dataset, time.monotonic() + max_seconds
        self._student_acts = is_training
        while dataset.size < dataset.window or (dataset.size < int(share * dataset.capacity) and time.monotonic() < deadline):
            if self._has_trials and self._played and self._looks is None and self.filled >= _CLEAN_SHARE and not is_training:
                self._looks = TrialLooks(self._teacher, self._mix.spec, self, self.venv.num_envs, self._seed)
                self._steps = self._episodes()
            next(self._steps)

    def tolerance(self) -> Tolerance | None:
        return fit_tolerance(self._played)

    def origin(self) -> dict[str, Any]:
        return describe_origin(self._teacher_env, self._made_from, self._seed) | {"n_states": self._n_states}

    def state_dict(self) -> dict[str, Any]:
        return self._dataset.state_dict() | {"played": self._played}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._dataset.load_state_dict(state)
        self._played = state.get("played", [])

    def seen_check(self, n_episodes: int | None) -> SeenCheck:
        """A check that plays both agents in this env."""
        return SeenCheck(self._play_teacher, self._play_student, n_episodes, self.venv.num_envs)

    def has_scored_below(self, score: float) -> bool:
        """Whether the episodes that were collected differ in their returns, and one has less than ``score``."""
        return len(self._returns) > 1 and min(self._returns) < round(score, _DECIMALS)

    def _play_teacher(self, n_episodes: int, seed: int) -> SplitResult:
        self._steps = self._collecting()  # Its episodes cannot go on after others.
        return play_episodes(self.model, self._teacher_env, n_episodes, seed)

    def _play_student(self, n_episodes: int, seed: int) -> SplitResult:
        self._steps = self._collecting()
        return play_episodes(self._student, self.venv, n_episodes, seed)

    def _collecting(self) -> Iterator[Step]:
        """Long episodes often settle, with a pole balanced or a ball caught. So a few that are cut short follow each."""
        n_envs = self.venv.num_envs
        while True:
            n_ended = length = 0
            for step in self._episodes():
                yield step
                n_ended, length = n_ended + step.dones.sum(), length + 1
                if n_ended >= n_envs and length >= _LONG_EPISODE * n_ended / n_envs:
                    break
            for _ in range(_N_SHORT_EPISODES):
                yield from itertools.islice(self._episodes(), length // n_ended * n_envs // 4)

    def _episodes(self) -> Iterator[Step]:
        """Begins new episodes. Each of their steps adds to the dataset."""
        self._infos: list[dict[str, Any]] = [{}] * self.venv.num_envs
        steps = play(self, self._teacher_env, self._seed + self._dataset.size * self._dataset.n_envs, deterministic=False)
        returns = np.zeros(self.venv.num_envs)
        while True:
            with self._pixels.unclipped():
                step = next(steps)
            self._infos = step.infos
            returns += step.rewards
            self._returns.update(returns[step.dones].round(_DECIMALS))
            for env in () if self._student_acts else np.flatnonzero(step.dones).tolist():
                self._played.append((0.0 if self._looks is None else self._looks.harm(env), float(returns[env])))
            returns[step.dones] = 0
            yield step

    @th.no_grad()
    def predict(self, observation: Any, state: Any, episode_start: np.ndarray, deterministic: bool, **allowed: Any) -> Any:
        if self._view is None:
            raw, observation = self._pixels.raw(observation), self._pixels.clipped(observation)
        else:
            raw = self._pixels.raw(self._view.student_obs)
        self._store(raw, observation, episode_start, allowed.get("action_masks"))
        deterministic = self._dataset.size // _STEPS_PER_TURN % 2 == 1
        if self._student_acts:
            device, n_changed = self._mix.device, self._dataset.n_envs if np.random.rand() < _AUGMENTED_STEPS else 0
            observation = _to_arrays(self._mix.changed(to_tensors(raw, device), to_tensors(self._masks, device), n_changed))
        elif self._looks is not None:
            observation = _to_arrays(self._looks.shown(raw, episode_start))
        player = self._student if self._student_acts else self.model
        return player.predict(observation, state, episode_start, deterministic, **allowed)

    def _store(self, raw: Any, teacher_observation: Any, starts: np.ndarray, action_masks: np.ndarray | None) -> None:
        followed, device = slice(self._dataset.n_envs), self._teacher.device
        context = Context(
            starts=th.tensor(starts[followed], dtype=th.float32, device=device),
            memory=self._memory,
            action_masks=None if action_masks is None else th.tensor(action_masks[followed], dtype=th.bool, device=device),
        )
        labels = self._label(take_rows(teacher_observation, followed), context)
        self._memory = labels.next_memory
        self._mix.augmenter.check(map_entries(th.as_tensor, raw))
        infos = partial(current_infos, self._teacher_env, starts, self._infos)
        self._masks = stack_masks(self._mix.augmenter.masks_from_info, self._masks, infos, starts)
        self._dataset.add(take_rows(raw, followed), take_rows(self._masks, followed), labels)

    def _label(self, observation: Any, context: Context) -> Outputs:
        """NaN and infinity are refused only if they get through, as an extractor may fill the gaps of a depth image."""
        gaps = [key for key, x in to_entries(observation).items() if x.dtype.kind == "f" and not np.isfinite(x).all()]
        with suppress(ValueError) if gaps else nullcontext():  # Torch's distributions refuse NaN.
            labels = self._teacher.outputs(to_tensors(observation, self._teacher.device), context)
            if not gaps or all(label.isfinite().all() for label in to_columns(labels).values()):
                return labels
        raise ValueError(
            f"The env gave NaN or infinity in {', '.join(map(repr, gaps))}, and the teacher's outputs are not finite. "
            "Replace those values in a wrapper, as `np.nan_to_num` does."
        )
