"""Note in a run's manifest how far its work has come, for a sweep to show."""

import math
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback

from sb3_visgen.experiments.runs.manifest import Manifest

_SECONDS_BETWEEN_NOTES = 2.0


class _Progress(BaseCallback):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._noted_at = folder, -math.inf

    def _update(self, manifest: Manifest) -> None:
        raise NotImplementedError

    def _note(self, is_over: bool = False) -> None:
        with suppress(OSError), Manifest.editing(self._folder) as manifest:  # A full disk must not stop the work here.
            self._update(manifest)
            if is_over:
                manifest.doing = None
        self._noted_at = time.monotonic()

    def _on_step(self) -> bool:
        if time.monotonic() > self._noted_at + _SECONDS_BETWEEN_NOTES:
            self._note()
        return True

    def _on_training_end(self) -> None:
        self._note(is_over=True)


class TrainingProgress(_Progress):
    """For ``learn``. It also adds up the processor time over the parts of a resumed run."""

    def _on_training_start(self) -> None:
        self._cpu_start = time.process_time() - Manifest.read(self._folder).cpu_seconds

    def _update(self, manifest: Manifest) -> None:
        manifest.cpu_seconds = round(time.process_time() - self._cpu_start, 2)
        manifest.doing = f"{self.num_timesteps} steps"
        if self.model.ep_info_buffer:
            manifest.doing += f", return {fmean(episode['r'] for episode in self.model.ep_info_buffer):.3g}"


class RobustifyProgress(_Progress):
    """For ``robustify``. Under a time budget, its number of updates is not known beforehand."""

    def __init__(self, folder: Path, has_time_budget: bool) -> None:
        super().__init__(folder)
        self._has_time_budget = has_time_budget

    def _init_callback(self) -> None:
        self._first_step = self.model.num_timesteps

    def _update(self, manifest: Manifest) -> None:
        if self._has_time_budget:
            manifest.doing = f"robustifying, update {self.locals['n_updates']}"
        else:
            share = (self.num_timesteps - self._first_step) / (self.locals["total_timesteps"] - self._first_step)
            manifest.doing = f"robustifying, {min(share, 1):.0%}"
