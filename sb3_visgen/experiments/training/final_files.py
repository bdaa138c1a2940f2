"""What a run saves at its end, in such a way that a disk which has filled meanwhile does not cost the model."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_visgen.adapters.model_files import model_bytes, save_model
from sb3_visgen.storage.files import atomic_write, check_writable

# For the small files beside the model, and for what the model file gains in training, such as its last observations
_SPARE_BYTES = 2**20


class FinalFiles:
    """
    The files that the zoo would write.

    :param folder: The run's folder
    :param name: The zoo's name for the env
    :param with_replay: Whether to save the replay buffer, if there is one
    """

    def __init__(self, model: BaseAlgorithm, folder: Path, name: str, with_replay: bool) -> None:
        self._model, self._folder, self._name = model, folder, name
        self._replay_owner = model if with_replay and isinstance(model, OffPolicyAlgorithm) else None
        self._path, self._reserve = folder / f"{name}.zip", folder / ".reserved_for_model"

    def reserve_room(self, has_trained: bool) -> None:
        """Raise unless all would fit now, and take the room of the model and its statistics with a placeholder."""
        # An optimizer that has not stepped yet lacks its two moments for each weight.
        n_bytes = len(model_bytes(self._model)) * (1 if has_trained else 3)
        n_bytes += len(pickle.dumps(self._model.get_vec_normalize_env())) + _SPARE_BYTES
        replay_sizes: list[int] = []
        if self._replay_owner is not None:
            buffer = self._replay_owner.replay_buffer
            pickle.dumps(buffer, 5, buffer_callback=lambda array: replay_sizes.append(array.raw().nbytes))
        self.release_room()  # A run that was killed has left its own.
        check_writable(self._path, n_bytes + sum(replay_sizes))
        self._reserve.write_bytes(os.urandom(n_bytes))  # Zeros take no room on a disk that compresses.

    def release_room(self) -> None:
        self._reserve.unlink(missing_ok=True)

    @contextmanager
    def last_chance(self) -> Iterator[None]:
        """The block gets the reserved room. If it fails all the same, the model goes to the system's temporary folder."""
        try:
            self.release_room()
            yield
        except OSError as error:
            spare = Path(tempfile.mkdtemp(prefix="train_"), self._path.name)
            save_model(self._model, spare)
            self._save_statistics(spare.parent)
            raise OSError(f"Cannot save in {self._folder}: {error}. The model is in {spare}.") from error

    def save(self) -> None:
        """The model is written first, while there is room, but takes its name last, as that marks the run as finished."""
        failure = None
        with self.last_chance(), atomic_write(self._path) as draft:
            draft.write_bytes(model_bytes(self._model))
            self._save_statistics(self._folder / self._name)
            try:
                self._save_replay()
            except OSError as error:
                failure = error
        if failure is not None:
            raise OSError(f"The model is in {self._path}, but its replay buffer cannot be saved: {failure}") from failure

    def _save_statistics(self, folder: Path) -> None:
        if (statistics := self._model.get_vec_normalize_env()) is not None:
            with atomic_write(folder / "vecnormalize.pkl") as draft:
                statistics.save(str(draft))

    def _save_replay(self) -> None:
        if self._replay_owner is not None:
            with atomic_write(self._folder / "replay_buffer.pkl") as draft:
                self._replay_owner.save_replay_buffer(draft)
