"""Read what SB3 1.x saved, whose spaces are those of the package ``gym``, with Gymnasium's in their place."""

import base64
import io
import pickle
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize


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
