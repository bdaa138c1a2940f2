"""The states that an env has given, with the teacher's labels."""

from typing import Any

import torch as th
from gymnasium import spaces

from sb3_visgen.buffers.frame_store import FrameStore
from sb3_visgen.devices import free_memory, to_device
from sb3_visgen.observations.entries import ONLY_KEY, space_entries, to_entries
from sb3_visgen.robust.outputs import Outputs, from_columns, to_columns
from sb3_visgen.robust.sources import Batch

Table = dict[str, th.Tensor]


class Dataset:
    """
    Raw observations with each frame stored once, segmentations and the teacher's labels, by step and env.

    :param n_states: How many it holds in all
    :param n_envs: The number of envs whose steps it keeps
    :param window: The number of successive steps in a sample
    """

    def __init__(self, space: spaces.Space, n_states: int, n_envs: int, window: int) -> None:
        self._space, self.n_states, self.window = space, n_states, window
        self.clear(n_envs)

    def clear(self, n_envs: int) -> None:
        """Begin anew, for that many envs."""
        self.size, self.n_envs = 0, n_envs
        self.capacity = max(self.n_states // n_envs, self.window)
        entries = space_entries(self._space).items()
        self.stores = {key: FrameStore(entry, None, self.capacity * n_envs, n_envs) for key, entry in entries}
        # The slots of the frames, the segmentations, and the labels
        self.tables: list[Table] = []

    def state_dict(self) -> dict[str, Any]:
        return {"size": self.size, "stores": self.stores, "tables": self.tables}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.size, self.stores, self.tables = state["size"], state["stores"], state["tables"]
        self.capacity, self.n_envs = next(iter(self.tables[0].values())).shape[:2]

    def add(self, observations: Any, masks: Table, labels: Outputs) -> None:
        """Store one step of each env."""
        columns = to_columns(labels)
        if not self.tables:
            self._allocate(sum(value.nbytes for value in (*masks.values(), *columns.values())))
        slots = {
            key: th.tensor([self.stores[key].append(env, row) for env, row in enumerate(rows)])
            for key, rows in to_entries(observations).items()
        }
        rows = [slots, masks, columns]
        if not self.tables:
            self.tables = [{key: th.zeros(self.capacity, *x.shape, dtype=x.dtype) for key, x in row.items()} for row in rows]
        for table, row in zip(self.tables, rows, strict=True):
            for key, value in row.items():
                table[key][self.size] = value
        self.size += 1

    def _allocate(self, bytes_of_a_step: int) -> None:
        n_bytes = self.capacity * bytes_of_a_step + sum(store.nbytes for store in self.stores.values())
        if n_bytes > (free := free_memory()):
            raise MemoryError(f"The states need {n_bytes / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. Lower `n_states`.")
        for store in self.stores.values():
            store.allocate(None)

    def sample(self, n_windows: int, device: th.device) -> Batch:
        """Windows of successive steps, one after another."""
        steps = th.randint(self.size - self.window + 1, (n_windows, 1)) + th.arange(self.window)
        envs = th.randint(self.n_envs, (n_windows, 1))
        slots, masks, labels = ({key: x[steps, envs].flatten(0, 1) for key, x in table.items()} for table in self.tables)
        entries = {key: self.stores[key].get_for(rows.numpy(), device) for key, rows in slots.items()}
        observations = entries if isinstance(self._space, spaces.Dict) else entries[ONLY_KEY]
        return Batch(observations, masks, from_columns({key: to_device(x, device) for key, x in labels.items()}, self.window))
