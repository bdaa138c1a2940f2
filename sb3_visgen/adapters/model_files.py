"""Read and write Stable-Baselines3's model files."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_visgen.storage.files import atomic_write

Model = TypeVar("Model", bound=BaseAlgorithm)


def load_without_replay(algo: type[Model], file: Any, device: th.device | str, **kwargs: Any) -> Model:
    """Load a model to act or to be saved again. SB3 would make its replay buffer, which may not fit, or may need an env."""
    if "buffer_size" not in read_model_data(file):
        return algo.load(file, device=device, **kwargs)
    model = algo.load(file, device=device, replay_buffer=True, **kwargs)  # Any value but None stands for one that is there.
    vars(model)["replay_buffer"] = None
    return model


def model_bytes(model: BaseAlgorithm) -> bytes:
    """A model's file. Written straight to a full disk, it would raise a RuntimeError of torch's that does not say so."""
    model.save(file := io.BytesIO())
    return file.getvalue()


def save_model(model: BaseAlgorithm, path: Path) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(model_bytes(model))


def read_model_data(file: Any) -> dict[str, Any]:
    """The attributes in a model file, without unpickling any."""
    try:
        with zipfile.ZipFile(file) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{file} is not a whole Stable-Baselines3 model file: {error}") from error


def check_whole(path: Path, advice: str) -> None:
    """Raise with that advice if a model file has been cut short."""
    try:
        read_model_data(path)
    except ValueError as error:
        raise ValueError(f"{error}. {advice}") from error


def with_zip_suffix(path: Path) -> Path:
    return path if path.suffix == ".zip" else path.with_name(f"{path.name}.zip")
