"""Network Randomization for stock algorithms."""

from collections.abc import Sequence

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import Schedule

from sb3_visgen._sb3 import check_not_nested
from sb3_visgen.randomization._randomizer import Randomizer
from sb3_visgen.randomization._settings import Settings


class NetworkRandomizationCallback(BaseCallback):
    """
    Train a policy that has a ``RandomNetworkExtractor``: redraw its kernel and add the feature matching (FM) loss.

    Logs ``train/fm_loss`` and ``train/clean_prob``. ``predict`` sees clean observations, during training and after.

    :param fm_coef: Weight of the FM loss. 0 turns it off.
    :param clean_prob: Probability that a draw leaves observations clean, or a function of the remaining progress
    :param warmup: ``(start, end)`` as fractions of the run. Every draw is clean until ``start``, and the
        probability falls linearly to ``clean_prob`` at ``end``.
    :param per_env: Draw a kernel for each parallel env. False draws one for all, as the paper does.
    :param redraw_interval: Keep a kernel for at least this many environment steps. Required off-policy.
        On-policy, the default is one rollout.
    :param verbose: Verbosity level
    """

    def __init__(
        self,
        fm_coef: float = Settings.fm_coef,
        clean_prob: float | Schedule = Settings.clean_prob,
        warmup: Sequence[float] | None = Settings.warmup,
        per_env: bool = Settings.per_env,
        redraw_interval: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self._settings = Settings(fm_coef, clean_prob, warmup, per_env, redraw_interval)
        self._randomizer: Randomizer | None = None

    def _on_training_start(self) -> None:
        check_not_nested(self)
        self._randomizer = Randomizer(self.model, self._settings, type(self).__name__)

    def _on_rollout_start(self) -> None:
        assert self._randomizer is not None
        self._randomizer.start_rollout()

    def _on_step(self) -> bool:
        check_not_nested(self)
        return True

    def _on_rollout_end(self) -> None:
        assert self._randomizer is not None
        self._randomizer.start_update()

    def _on_training_end(self) -> None:
        if self._randomizer is not None:
            self._randomizer.close()
            self._randomizer = None
