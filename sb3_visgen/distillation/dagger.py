"""Collect states, mostly where the student goes, and have the teacher label them."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.adapters.policies import Outputs, adapt
from sb3_visgen.buffers.frame_store import FrameStore
from sb3_visgen.devices import to_device
from sb3_visgen.distillation.teacher import TeacherView, current_infos
from sb3_visgen.distillation.views import Views
from sb3_visgen.evaluation.playing import Step, play
from sb3_visgen.observations.entries import ONLY_KEY, map_entries, space_entries, take_rows, to_entries, to_tensors

# On how many steps the student sees an augmented image when it acts
_AUGMENTED_STEPS = 0.5
_LONG_EPISODE, _N_SHORT_EPISODES = 60, 3
# Sampled actions explore, but may never reach the states of the best ones, such as a car's full speed. They take turns.
_STEPS_PER_TURN = 100
# The dataset has room for so many episodes of each env that it follows.
_EPISODES_PER_ENV = 2
# Returns that agree in so many decimals count as equal.
_DECIMALS = 4


class Batch(NamedTuple):
    observations: Any
    masks: dict[str, th.Tensor]
    labels: Outputs


class Dataset:
    """
    Raw observations with each frame stored once, segmentations and the teacher's labels, by step and env.

    :param n_states: How many it holds in all
    :param n_envs: The number of envs whose steps it keeps
    :param window: The number of successive steps in a sample
    """

    def __init__(self, space: spaces.Space, n_states: int, n_envs: int, window: int) -> None:
        self._space, self.n_states, self.window = space, n_states, window
        self._is_dict = isinstance(space, spaces.Dict)
        self.clear(n_envs)

    def clear(self, n_envs: int) -> None:
        """Begin anew, for that many envs."""
        self.size, self.n_envs = 0, n_envs
        self.capacity = max(self.n_states // n_envs, self.window)
        entries = space_entries(self._space).items()
        self.stores = {key: FrameStore(entry, None, self.capacity * n_envs, n_envs) for key, entry in entries}
        # The slots of the frames, the segmentations, and the labels
        self.tables: list[Outputs] = []

    def state_dict(self) -> dict[str, Any]:
        return {"size": self.size, "stores": self.stores, "tables": self.tables}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.size, self.stores, self.tables = state["size"], state["stores"], state["tables"]
        self.capacity, self.n_envs = next(iter(self.tables[0].values())).shape[:2]

    def add(self, observations: Any, masks: dict[str, th.Tensor], labels: Outputs) -> None:
        if not self.tables:
            n_bytes = self.capacity * sum(value.nbytes for value in (*masks.values(), *labels.values()))
            n_bytes += sum(store.nbytes for store in self.stores.values())
            if n_bytes > (free := psutil.virtual_memory().available):
                raise MemoryError(
                    f"The states need {n_bytes / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. Lower `n_states`."
                )
            for store in self.stores.values():
                store.allocate(None)
        entries = to_entries(observations).items()
        slots = {key: th.tensor([self.stores[key].append(env, row) for env, row in enumerate(rows)]) for key, rows in entries}
        rows = [slots, masks, labels]
        if not self.tables:
            self.tables = [{key: th.zeros(self.capacity, *x.shape, dtype=x.dtype) for key, x in row.items()} for row in rows]
        for table, row in zip(self.tables, rows, strict=True):
            for key, value in row.items():
                table[key][self.size] = value
        self.size += 1

    def sample(self, n_windows: int, device: th.device) -> Batch:
        """Windows of successive steps, one after another."""
        steps = th.randint(self.size - self.window + 1, (n_windows, 1)) + th.arange(self.window)
        envs = th.randint(self.n_envs, (n_windows, 1))
        slots, masks, labels = ({key: x[steps, envs].flatten(0, 1) for key, x in table.items()} for table in self.tables)
        obs = {key: self.stores[key].get_for(rows.numpy(), device) for key, rows in slots.items()}
        obs, masks = to_tensors(obs, device), to_tensors(masks, device)
        labels = {key: to_device(x, device) for key, x in labels.items()}
        return Batch(obs if self._is_dict else obs[ONLY_KEY], masks, labels)


class Collector:
    """
    Has SB3's ``predict``, and labels each observation that it is asked about.

    The teacher acts at first. Then the student does, often on augmented images, so that it meets its own mistakes.

    :param venv: The env as the teacher observes it
    :param view: The wrapper in it that keeps what the student observes, if that is something else
    """

    def __init__(
        self,
        teacher: BaseAlgorithm,
        student: BaseAlgorithm,
        venv: VecEnv,
        view: TeacherView | None,
        views: Views,
        dataset: Dataset,
    ) -> None:
        self.model, self.student, self.views, self.dataset = teacher, student, views, dataset
        self.n_envs, self.student_acts = venv.num_envs, False
        self._venv, self._view = venv, view
        self._context: Outputs = {}
        self._masks: dict[str, th.Tensor] = {}
        self._returns: set[float] = set()

    def prepare(self, seed: int, deadline: float) -> None:
        """
        Meet any fault of the env or lack of memory before the long work, and choose how many envs the dataset follows.

        Shared among too many, its states would all be from the start of an episode. So the teacher plays until half of
        the envs have ended an episode, or until ``deadline``, to show how long they are.
        """
        next(self._play(seed))
        self._context, self._masks = {}, {}
        n_followed, has_ended = self.n_envs, np.zeros(self.n_envs, bool)
        steps, length = play(self.model, self._venv, seed, deterministic=False), 0
        while n_followed > 1 and has_ended.mean() < 0.5 and time.monotonic() < deadline:
            has_ended |= next(steps).dones
            length += 1
            n_followed = min(self.n_envs, self.dataset.n_states // (_EPISODES_PER_ENV * length))
        self.dataset.clear(max(n_followed, 1))

    def has_scored_below(self, score: float) -> bool:
        """Whether the episodes that were collected differ in their returns, and one has less than ``score``."""
        return len(self._returns) > 1 and min(self._returns) < round(score, _DECIMALS)

    def steps(self, seed: int) -> Iterator[Step]:
        """
        Begins new episodes, and adds to the dataset with each step.

        Long episodes often settle, with a pole balanced or a ball caught. So each is followed by a few that are cut short.
        """
        while True:
            n_ended = length = 0
            for step in self._play(seed):
                yield step
                n_ended, length = n_ended + step.dones.sum(), length + 1
                if n_ended >= len(step.dones) and length >= _LONG_EPISODE * n_ended / len(step.dones):
                    break
            for _ in range(_N_SHORT_EPISODES):
                yield from itertools.islice(self._play(seed), length // n_ended * len(step.dones) // 4)

    def _play(self, seed: int) -> Iterator[Step]:
        self._last: Step | None = None
        steps = play(self, self._venv, seed + self.dataset.size * self.dataset.n_envs, deterministic=False)
        returns = np.zeros(self.n_envs)
        while True:
            with self.views.unclipped():
                self._last = next(steps)
            returns += self._last.rewards
            self._returns.update(returns[self._last.dones].round(_DECIMALS))
            returns[self._last.dones] = 0
            yield self._last

    @th.no_grad()
    def predict(self, observation: Any, state: Any, episode_start: np.ndarray, deterministic: bool, **allowed: Any) -> Any:
        raw = self.views.to_raw(observation if self._view is None else self._view.student_obs)
        observation = self.views.clipped(observation) if self._view is None else observation
        kept = slice(self.dataset.n_envs)
        self._context["starts"] = th.tensor(episode_start[kept], dtype=th.float32, device=self.model.device)
        if "action_masks" in allowed:
            self._context["action_masks"] = th.tensor(allowed["action_masks"][kept], dtype=th.bool, device=self.model.device)
        labels = self._label(take_rows(observation, kept))
        self.views.check(raw)
        if "next_memory" in labels:
            self._context["memory"] = labels.pop("next_memory")
        infos = partial(
            current_infos, self._venv, episode_start, self._last.infos if self._last else [{}] * len(episode_start)
        )
        self._masks = stack_masks(self.views.augmenter.masks_from_info, self._masks, infos, episode_start)
        self.dataset.add(take_rows(raw, kept), take_rows(self._masks, kept), labels)
        deterministic = self.dataset.size // _STEPS_PER_TURN % 2 == 1
        if not self.student_acts:
            return self.model.predict(observation, state, episode_start, deterministic, **allowed)
        device, n_changed = self.student.device, self.dataset.n_envs * (np.random.rand() < _AUGMENTED_STEPS)
        seen = self.views.augmented(to_tensors(raw, device), to_tensors(self._masks, device), n_changed)
        seen = map_entries(lambda x: (x.float() if x.is_floating_point() else x).cpu().numpy(), seen)
        return self.student.predict(seen, state, episode_start, deterministic, **allowed)

    def _label(self, observation: Any) -> Outputs:
        """NaN and infinity are refused only if they get through, as an extractor may fill the gaps of a depth image."""
        policy: Any = self.model.policy
        gaps = [key for key, x in to_entries(observation).items() if x.dtype.kind == "f" and not np.isfinite(x).all()]
        with suppress(ValueError) if gaps else nullcontext():  # Torch's distributions refuse NaN.
            labels = adapt(policy).outputs(policy.obs_to_tensor(observation)[0], self._context)
            if not gaps or all(label.isfinite().all() for label in labels.values()):
                return labels
        raise ValueError(
            f"The env gave NaN or infinity in {', '.join(map(repr, gaps))}, and the teacher's outputs are not finite. "
            "Replace those values in a wrapper, as `np.nan_to_num` does."
        )


def stack_masks(
    wanted: dict[str, int], earlier: dict[str, th.Tensor], get_infos: Callable[[], list[dict[str, Any]]], starts: np.ndarray
) -> dict[str, th.Tensor]:
    """``info`` has the segmentation of the newest frame only. This stacks as many as ``wanted`` says."""
    masks = {}
    for key, n_frames in wanted.items():
        if key not in (infos := get_infos())[0]:
            raise ValueError(f"`mask={key!r}` is no key of the observation, and the env's `info` has only {list(infos[0])}.")
        newest = to_tensors(np.stack([np.squeeze(info[key]) for info in infos]), th.device("cpu"))[:, None]
        masks[key] = newest.repeat_interleave(n_frames, 1)
        if key in earlier:
            masks[key][~starts] = th.cat([earlier[key][:, 1:], newest], dim=1)[~starts]
    return masks
