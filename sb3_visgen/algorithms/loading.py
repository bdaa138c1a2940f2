"""Refuse model files that lack weights."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from typing_extensions import Self


class _WeightsDoNotFit(RuntimeError, ValueError):
    """SB3's ``set_parameters`` raises either. Its ``load`` would take a mere ValueError for an old DQN file."""


class StrictLoadingMixin(BaseAlgorithm):
    """SB3's ``load`` passes over missing variables, such as the temperature, and has fallbacks for its own old files."""

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Self:
        model = super().load(path, *args, **kwargs)
        if wanted := model._get_torch_save_params()[1]:
            variables = load_from_zip_file(path, load_data=False, device="cpu")[2] or {}
            if missing := [name for name in wanted if variables.get(name) is None]:
                raise ValueError(f"{path} lacks the weights {', '.join(missing)}.")
        return model

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().set_parameters(*args, **kwargs)
        except (RuntimeError, ValueError) as error:
            raise _WeightsDoNotFit(f"The saved weights do not fit this {type(self).__name__}: {error}") from error
