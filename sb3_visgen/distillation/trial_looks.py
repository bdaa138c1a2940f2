"""Looks in which a teacher plays whole episodes, to show what its mistakes cost."""

from typing import Any

import numpy as np
import torch as th

from sb3_visgen.augmentations.mixes import DEFAULT_CHANGES, mix_against
from sb3_visgen.observations.entries import count_rows, from_entries, to_entries, to_tensors
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.agreement import blind_distance
from sb3_visgen.robust.loss import action_distance
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.prognosis import harm_of_gap

_N_LOOKS, _N_COMPARED = 24, 64
# Steps of this size cover the strengths evenly, however few of them are taken.
_GOLDEN_STEP = 0.618


class TrialLooks:
    """
    Each is one change of the default mix, blended into the frames at a strength from 0 to 1. Each episode gets the next.

    :param source: Has observations with the teacher's labels, on which the harm of a look is measured
    """

    def __init__(self, teacher: Agent, spec: ObservationSpec, source: FrameSource, n_envs: int, seed: int) -> None:
        self._teacher, self._mix = teacher, Mix(spec, mix_against(DEFAULT_CHANGES), seed, teacher.device, repeatable=True)
        self._draws = self._mix.augmenter.sample(_N_LOOKS)
        self._strengths = (0.5 + _GOLDEN_STEP * th.arange(_N_LOOKS, device=teacher.device)) % 1
        self._seen = source.sample(max(self._mix.fewer_if_large(_N_COMPARED // teacher.window), 2), teacher.window)
        self._looks, self._n_begun = np.zeros(n_envs, int), 0
        self._harms: dict[int, float] = {}

    def shown(self, raw: Any, starts: np.ndarray) -> Any:
        """What the teacher sees of an observation of each env. Those at the start of an episode get a new look."""
        self._looks[starts] = (self._n_begun + np.arange(starts.sum())) % _N_LOOKS
        self._n_begun += starts.sum()
        return self._in_looks(raw, self._looks.tolist())

    @th.no_grad()
    def harm(self, env: int) -> float:
        """That of the env's present look, by the gap that a diagnosis would find in it."""
        if (look := self._looks[env]) not in self._harms:
            teacher, (raw, _, wanted) = self._teacher, self._seen
            assert wanted is not None
            actual = teacher.outputs(self._in_looks(raw, [look] * count_rows(raw)), wanted.context)
            gap = action_distance(wanted, actual).mean() / blind_distance(teacher, wanted, teacher.window).mean()
            self._harms[look] = harm_of_gap(gap.item(), wanted.action is not None)
        return self._harms[look]

    def _in_looks(self, raw: Any, looks: list[int]) -> Any:
        raw = to_tensors(raw, self._mix.device)
        entries, changed = to_entries(raw), to_entries(self._mix.augmenter(raw, [draws[looks] for draws in self._draws]))
        for key in self._mix.spec.color_images:
            strengths = self._strengths[looks].view(-1, *[1] * (entries[key].ndim - 1))
            entries[key] = entries[key].float().lerp(changed[key].float(), strengths)
        return self._mix.as_seen(from_entries(entries, raw))
