"""Recordings in a Minari dataset. Whoever has such an object has imported Minari, so this package need not."""

import sys
from pathlib import Path
from typing import Any

from gymnasium import spaces

from sb3_visgen.distillation.recorded.arrays import one_episode
from sb3_visgen.distillation.recorded.limit import choose_episodes
from sb3_visgen.observations.entries import space_entries, to_entries
from sb3_visgen.robust.episodes import Episodes


def is_dataset(frames: Any) -> bool:
    return "minari" in sys.modules and isinstance(frames, sys.modules["minari"].MinariDataset)


def is_dataset_folder(path: Path) -> bool:
    return (path / "data" / "metadata.json").is_file()


def open_dataset(folder: Path) -> Any:
    try:
        import minari
    except ImportError as error:
        raise ImportError(f'{folder} is a Minari dataset, which needs: pip install "minari[hdf5]"') from error
    return minari.MinariDataset(folder / "data")


def from_dataset(dataset: Any, n_states: int) -> Episodes:
    """Entries that are no arrays, such as the text of a mission, are left out."""
    space = dataset.observation_space
    keys = [key for key, entry in space_entries(space).items() if entry.shape is not None]
    if not keys or not len(dataset):
        raise ValueError(f"The Minari dataset has {len(dataset)} episodes of {space}, and so no arrays to learn from.")

    def arrays_of(episode: Any) -> Any:
        return {key: episode.observations[key] for key in keys} if isinstance(space, spaces.Dict) else episode.observations

    ids = dataset.episode_indices
    # An episode has the observation after its last step too.
    lengths = [int(metadata["total_steps"]) + 1 for metadata in dataset.storage.get_episode_metadata(ids)]
    bytes_each = sum(entry[0].nbytes for entry in to_entries(arrays_of(dataset[0])).values())
    chosen = choose_episodes(lengths, n_states, bytes_each)
    return Episodes.join([one_episode(arrays_of(episode)) for episode in dataset.iterate_episodes(ids[chosen])])
