"""Let SB3's callbacks follow a distillation as they would follow ``learn``."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    EventCallback,
    StopTrainingOnMaxEpisodes,
)
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_visgen.methods.attachment import AttachedCallback
from sb3_visgen.patching import patch


class _Locals(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise KeyError(f"`robustify` has no rollouts, so its callbacks get no {name!r}, but only {', '.join(self)}.")


class _UpdatesAsSteps(CallbackList):
    """To SB3's callbacks, a call is one step of every env. So that is how far each update moves the model's count."""

    def __init__(self, callbacks: list[BaseCallback], n_updates: int) -> None:
        super().__init__(callbacks)
        self._n_updates = n_updates

    def _init_callback(self) -> None:
        # On from the teacher's count, so that no file that is named after a step replaces one of the teacher's.
        self._first_step = self.model.num_timesteps
        super()._init_callback()

    def _step_after(self, n_updates: int) -> int:
        return self._first_step + n_updates * (1 if self.model.env is None else self.model.env.num_envs)

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self.model.num_timesteps = self._step_after(locals_["n_updates"])
        super().on_training_start(_Locals(locals_, total_timesteps=self._step_after(self._n_updates)), globals_)

    def on_step(self) -> bool:
        self.model.num_timesteps = self._step_after(self.locals["n_updates"])
        return super().on_step()


def _check(callback: BaseCallback | None) -> None:
    if isinstance(callback, AttachedCallback | StopTrainingOnMaxEpisodes):
        raise ValueError(f"{type(callback).__name__} works on the rollouts of `learn`, and `robustify` has none.")
    if isinstance(callback, EventCallback):
        _check(callback.callback)
    if isinstance(callback, CallbackList):
        for child in callback.callbacks:
            _check(child)


@contextmanager
def following(
    callback: MaybeCallback, copy: BaseAlgorithm, venv: VecEnv | None, logger: Logger, n_updates: int
) -> Iterator[BaseCallback]:
    """
    Yield one callback for all that the user has passed. Meanwhile the copy has all that they expect of a model that learns.

    :param n_updates: The number of updates that the run is expected to make
    """
    given = callback if isinstance(callback, list) else [callback]
    combined = _UpdatesAsSteps(
        [part if isinstance(part, BaseCallback) else ConvertCallback(part) for part in given], n_updates
    )
    _check(combined)
    lent: dict[str, Any] = {"num_timesteps": copy.num_timesteps, "_logger": logger}
    # Empty, or a callback that dumps the model's logs would report the teacher's last episodes.
    lent |= {name: deque(maxlen=copy._stats_window_size) for name in ("ep_info_buffer", "ep_success_buffer")}
    if copy.env is None and venv is not None:
        lent |= {"env": venv, "_vec_normalize_env": unwrap_vec_normalize(venv)}
    with ExitStack() as stack:
        for name, value in lent.items():
            stack.enter_context(patch(copy, name, value))
        combined.init_callback(copy)
        yield combined
