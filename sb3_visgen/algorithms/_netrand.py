"""PPO and SAC with Network Randomization built in."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, TypeVar

from stable_baselines3 import PPO, SAC
from stable_baselines3.common.type_aliases import Schedule

from sb3_visgen.algorithms._loading import LoadsWhole
from sb3_visgen.extractors import RandomNetworkExtractor
from sb3_visgen.randomization._randomizer import Randomizer
from sb3_visgen.randomization._settings import Settings

SelfNetRand = TypeVar("SelfNetRand", bound="NetRandMixin")


class NetRandMixin(LoadsWhole):
    """Runs the mechanism of ``NetworkRandomizationCallback`` around an algorithm's own rollouts and train step."""

    _randomizer: Randomizer | None = None

    def __init__(
        self,
        *args: Any,
        fm_coef: float = Settings.fm_coef,
        clean_prob: float | Schedule = Settings.clean_prob,
        warmup: Sequence[float] | None = Settings.warmup,
        per_env: bool = Settings.per_env,
        redraw_interval: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.fm_coef = fm_coef
        self.clean_prob = clean_prob
        self.warmup = warmup
        self.per_env = per_env
        self.redraw_interval = redraw_interval
        super().__init__(*args, **kwargs)

    def _setup_model(self) -> None:
        self.policy_kwargs = {"features_extractor_class": RandomNetworkExtractor, **self.policy_kwargs}
        super()._setup_model()  # type: ignore[safe-super]
        self._make_randomizer().close()  # Bad settings fail here, before any training.

    def learn(self: SelfNetRand, *args: Any, **kwargs: Any) -> SelfNetRand:
        try:
            return super().learn(*args, **kwargs)  # type: ignore[safe-super]
        finally:
            self._stop_randomizer()

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> Any:
        self._randomizer = self._randomizer or self._make_randomizer()
        self._randomizer.start_rollout()
        return super().collect_rollouts(*args, **kwargs)  # type: ignore[misc]

    def train(self, *args: Any, **kwargs: Any) -> None:
        with self._updating():
            super().train(*args, **kwargs)  # type: ignore[misc]

    @contextmanager
    def _updating(self) -> Iterator[None]:
        outside_learn = self._randomizer is None
        if self._randomizer is None:
            self._randomizer = self._make_randomizer()
            self._randomizer.start_rollout()
        self._randomizer.start_update()
        try:
            yield
        finally:
            self._randomizer.end_update()
            if outside_learn:
                self._stop_randomizer()

    def _make_randomizer(self) -> Randomizer:
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        return Randomizer(self, settings, type(self).__name__)

    def _stop_randomizer(self) -> None:
        if self._randomizer is not None:
            self._randomizer.close()
            del self._randomizer

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_randomizer"]


class NetRandPPO(NetRandMixin, PPO):
    """
    PPO with Network Randomization. The extractor defaults to ``RandomNetworkExtractor``.

    It takes PPO's arguments and those of ``NetworkRandomizationCallback``, and saves both.
    """


class NetRandSAC(NetRandMixin, SAC):
    """
    SAC with Network Randomization. The extractor defaults to ``RandomNetworkExtractor``.

    It takes SAC's arguments and those of ``NetworkRandomizationCallback``, and saves both.
    ``redraw_interval`` defaults to 1,000 environment steps.
    """

    def __init__(self, *args: Any, redraw_interval: int = 1000, **kwargs: Any) -> None:
        super().__init__(*args, redraw_interval=redraw_interval, **kwargs)
