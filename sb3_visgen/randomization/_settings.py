"""The training options of Network Randomization."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from stable_baselines3.common.type_aliases import Schedule

from sb3_visgen._checks import as_count, as_number


@dataclass
class Settings:
    """See ``NetworkRandomizationCallback``."""

    fm_coef: float = 0.002
    clean_prob: float | Schedule = 0.1
    warmup: Sequence[float] | None = None
    per_env: bool = True
    redraw_interval: int | None = None

    def __post_init__(self) -> None:
        self.fm_coef = as_number("fm_coef", self.fm_coef)
        if not callable(self.clean_prob):
            self.clean_prob = as_number("clean_prob", self.clean_prob, high=1.0)
        if self.warmup is not None:
            if np.shape(self.warmup) != (2,):
                raise ValueError(f"`warmup` must be (start, end) as fractions of the run, or None, got {self.warmup!r}.")
            start = as_number("warmup start", self.warmup[0], high=1.0)
            self.warmup = (start, as_number("warmup end", self.warmup[1], low=start, high=1.0))
        if self.redraw_interval is not None:
            as_count("redraw_interval", self.redraw_interval)

    def clean_prob_at(self, progress: float) -> float:
        """The probability of a clean draw once ``progress`` of the run, from 0 to 1, is done."""
        target = self.clean_prob(1.0 - progress) if callable(self.clean_prob) else self.clean_prob
        target = as_number("clean_prob", target, high=1.0)
        return target if self.warmup is None else float(np.interp(progress, self.warmup, (1.0, target)))
