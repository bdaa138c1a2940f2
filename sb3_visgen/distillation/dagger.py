"""Collect states, mostly where the student goes, and have the teacher label them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import obs_as_tensor

from sb3_visgen.common.observations import ONLY_KEY, map_entries, to_entries
from sb3_visgen.common.policy_adapter import Outputs, adapt
from sb3_visgen.extractors.augmenter import ObservationAugmenter


class Dataset:
    """The student's observations and the teacher's labels, as (step, env, ...) tensors on the CPU."""

    def __init__(self, capacity: int, window: int) -> None:
        self.size = 0
        self.window = window
        self.capacity = capacity
        self._tables: list[Outputs] = []

    def add(self, observations: Any, labels: Outputs) -> None:
        rows = [to_entries(observations), labels]
        if not self._tables:
            self._is_dict = isinstance(observations, dict)
            n_bytes = self.capacity * sum(value.nbytes for row in rows for value in row.values())
            if n_bytes > (free := psutil.virtual_memory().available):
                raise MemoryError(
                    f"The states need {n_bytes / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. Lower `n_states`."
                )
            self._tables = [{key: th.empty(self.capacity, *x.shape, dtype=x.dtype) for key, x in row.items()} for row in rows]
        for table, row in zip(self._tables, rows, strict=True):
            for key, value in row.items():
                table[key][self.size] = value
        self.size += 1

    def sample(self, batch_size: int, device: th.device) -> tuple[Any, Outputs]:
        """Windows of successive steps, one after another."""
        n_windows, n_envs = max(batch_size // self.window, 1), next(iter(self._tables[0].values())).shape[1]
        steps = th.randint(self.size - self.window + 1, (n_windows, 1)) + th.arange(self.window)
        envs = th.randint(n_envs, (n_windows, 1))
        obs, labels = ({key: x[steps, envs].flatten(0, 1).to(device) for key, x in table.items()} for table in self._tables)
        return (obs if self._is_dict else obs[ONLY_KEY]), labels


class Collector:
    """
    Has SB3's ``predict``, and labels each observation that it is asked about.

    The teacher acts at first. Then the student does, on augmented images, so that it meets its own mistakes.

    :param student_obs: Gives the student's observations for those of the teacher
    """

    def __init__(
        self,
        teacher: BaseAlgorithm,
        student: BaseAlgorithm,
        dataset: Dataset,
        augmenter: ObservationAugmenter,
        student_obs: Callable[[Any], Any],
    ) -> None:
        self.model = teacher
        self.student_acts = False
        self._student, self.dataset, self.augmenter, self._student_obs = student, dataset, augmenter, student_obs
        self._context: Outputs = {}

    @th.no_grad()
    def predict(self, observation: Any, state: Any, episode_start: np.ndarray, deterministic: bool, **masks: Any) -> Any:
        policy: Any = self.model.policy
        self._context["starts"] = th.tensor(episode_start, dtype=th.float32, device=policy.device)
        labels = adapt(policy).outputs(policy.obs_to_tensor(observation)[0], self._context)
        if "next_memory" in labels:
            self._context["memory"] = labels.pop("next_memory")
        seen = obs_as_tensor(self._student_obs(observation), self._student.device)
        self.dataset.add(seen, labels)
        if not self.student_acts:
            return self.model.predict(observation, state, episode_start, deterministic, **masks)
        changed = map_entries(lambda value: value.cpu().numpy(), self.augmenter(seen))
        return self._student.predict(changed, state, episode_start, deterministic, **masks)
