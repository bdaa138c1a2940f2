"""Read what SB3 1.x saved, whose spaces are those of the package ``gym``, with Gymnasium's in their place."""

import base64
import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from gymnasium import spaces
from stable_baselines3.common import base_class
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_visgen.adapters.model_files import read_model_data


class _Unpickler(pickle.Unpickler):
    """Gymnasium's spaces take the pickled states of gym's."""

    def find_class(self, module: str, name: str) -> Any:
        return getattr(spaces, name) if module.startswith("gym.spaces") else super().find_class(module, name)


def gym_spaces(data: dict[str, Any]) -> dict[str, spaces.Space]:
    """:return: The ``custom_objects`` for a model file with these attributes. One of SB3 2 needs none."""
    converted = {}
    for name in ("observation_space", "action_space"):
        if data[name][":type:"].startswith("<class 'gym.spaces."):
            converted[name] = _Unpickler(io.BytesIO(base64.b64decode(data[name][":serialized:"]))).load()
            converted[name].seed()  # Its generator was of NumPy's older kind.
    return converted


def load_statistics(path: Path) -> VecNormalize:
    """Those that any version of SB3 saved."""
    try:
        return _Unpickler(io.BytesIO(path.read_bytes())).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{path} is not a whole file of VecNormalize statistics: {error}") from error


@contextmanager
def loading_without_gym() -> Iterator[None]:
    """For the zoo's scripts, which call SB3's ``load`` methods themselves."""

    def load_model(path: Any, custom_objects: dict[str, Any] | None = None, **kwargs: Any) -> Any:
        if isinstance(path, str) and Path(path).is_file():
            custom_objects = gym_spaces(read_model_data(path)) | (custom_objects or {})
        return load_from_zip_file(path, custom_objects=custom_objects, **kwargs)

    def load_around(path: str, venv: VecEnv) -> VecNormalize:
        statistics = load_statistics(Path(path))
        statistics.set_venv(venv)
        return statistics

    with mock.patch.object(base_class, "load_from_zip_file", load_model), mock.patch.object(VecNormalize, "load", load_around):
        yield
