"""
The one way in which callbacks change a live model.

SB3 skips ``on_training_end`` after an exception, so a patch cannot wait for it. Here every patch belongs to a ``with``
block around one call of ``collect_rollouts`` or ``train``, and is lifted while any callback runs. So evaluations,
copies and checkpoints see the stock model, and so does everything after an exception.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.vec_env import VecEnv

from sb3_visgen.adapters.frame_stacks import keep_frame_channels
from sb3_visgen.adapters.torch_weights import check_torch_weights

_INTERCEPTED = ("collect_rollouts", "train", "_setup_learn", "_excluded_save_params")


class AttachedCallback(BaseCallback):
    """A callback that patches its model. Subclasses override the first four methods."""

    def setup(self) -> None:
        """Check the model and prepare for one run, without changing the model."""

    def around_rollout(self, env: VecEnv) -> AbstractContextManager[VecEnv]:
        """Encloses one rollout, and gives the env to collect from."""
        return nullcontext(env)

    def while_collecting(self) -> AbstractContextManager[Any]:
        """The patches of a rollout. They are lifted and applied again at every step."""
        return nullcontext()

    def while_updating(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _on_training_start(self) -> None:
        attachment = _Attachment.of(self.model) or _Attachment(self.model)
        attachment.release()
        self._check_not_nested()
        if not hasattr(self.model, "collect_rollouts"):
            raise ValueError(
                f"{type(self).__name__} needs rollouts and gradient updates, which {type(self.model).__name__} lacks."
            )
        check_torch_weights(self.model, type(self).__name__)
        self.setup()
        keep_frame_channels(self.model, self.model.env)
        attachment.callbacks.append(self)
        attachment.intercept()

    def _on_step(self) -> bool:
        self._check_not_nested()  # Some parents never start their child.
        return True

    def _on_training_end(self) -> None:
        if (attachment := _Attachment.of(self.model)) is not None:
            attachment.release()

    def _check_not_nested(self) -> None:
        if self.parent is not None:
            raise ValueError(
                f"{type(self).__name__} is nested in {type(self.parent).__name__}, but acts on the whole run. "
                "Pass it to `learn()` directly, or in the list of callbacks."
            )


class _Attachment:
    """Stands in for a few methods of a model, but only between a rollout and an update, when nothing is patched."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.callbacks: list[AttachedCallback] = []
        self._replaced = {name: value for name, value in vars(model).items() if name in _INTERCEPTED}

    @staticmethod
    def of(model: Any) -> "_Attachment | None":
        owner = getattr(vars(model).get("train"), "__self__", None)
        return owner if isinstance(owner, _Attachment) else None

    def intercept(self) -> None:
        vars(self.model).update({name: getattr(self, name) for name in _INTERCEPTED})

    def release(self) -> None:
        for name in _INTERCEPTED:
            vars(self.model).pop(name, None)
        vars(self.model).update(self._replaced)

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any) -> Any:
        with self._phase() as stack:
            for attached in self.callbacks:
                env = stack.enter_context(attached.around_rollout(env))
            unpatched = _UnpatchedCallback(callback, self, stack.enter_context(ExitStack()))
            return self.model.collect_rollouts(env, unpatched, *args, **kwargs)

    def train(self, *args: Any, **kwargs: Any) -> None:
        with self._phase() as stack:
            for attached in self.callbacks:
                stack.enter_context(attached.while_updating())
            self.model.train(*args, **kwargs)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self.release()  # An exception between two phases has ended our run.
        return self.model._setup_learn(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        with self._phase():
            return [*self.model._excluded_save_params(), *_INTERCEPTED]

    @contextmanager
    def _phase(self) -> Iterator[ExitStack]:
        self.release()
        with ExitStack() as stack:
            yield stack
        self.intercept()  # Not after an exception, which ends the run.


class _UnpatchedCallback(CallbackList):
    """Lifts the patches of a rollout while the run's callbacks are called, and applies them after each call."""

    def __init__(self, callback: BaseCallback, attachment: _Attachment, patches: ExitStack) -> None:
        super().__init__([callback])
        self.model, self._attached, self._patches = attachment.model, attachment.callbacks, patches

    def _call_unpatched(self, method: Any) -> Any:
        self._patches.close()
        result = method()
        for attached in self._attached:
            self._patches.enter_context(attached.while_collecting())
        return result

    def _on_rollout_start(self) -> None:
        self._call_unpatched(super()._on_rollout_start)

    def _on_step(self) -> bool:
        return self._call_unpatched(super()._on_step)

    def _on_rollout_end(self) -> None:
        self._call_unpatched(super()._on_rollout_end)
