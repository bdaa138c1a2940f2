"""Where training gets its observations."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces

from sb3_visgen.robust.agent import Agent
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.outputs import Outputs
from sb3_visgen.robust.seen_check import SeenCheck
from sb3_visgen.robust.tolerance import Tolerance


class Batch(NamedTuple):
    """
    What a source gives.

    :param observations: An array or a tensor with a row for each observation, or a dict of them
    :param masks: Segmentations that an augmentation names and the observations lack, by key
    :param labels: What the original agent says about them, if the source has asked it already
    """

    observations: Any
    masks: Mapping[str, th.Tensor] = {}
    labels: Outputs | None = None


class FrameSource(ABC):
    """
    Gives batches of the observations that an agent meets. A subclass sets ``observation_space``, and writes :meth:`sample`.

    Most other methods are for a source that grows while the agent trains.
    """

    observation_space: spaces.Space
    # False if the teacher observes something else, so that it can only be asked through the labels
    suits_teacher = True
    # True if it is sure to have the states that the teacher's best actions reach. If not, a front end also gets made-up ones.
    shows_best_play = False

    @abstractmethod
    def sample(self, n: int, window: int) -> Batch:
        """
        Draw observations at random, in the layout that the agent takes.

        :param n: The number of runs of successive observations, which follow one another in the batch
        :param window: The length of each run. It is 1 unless the agent has a memory.
        """

    def held_out(self, n: int, window: int) -> Batch:
        """As :meth:`sample`, but from episodes that training never gets, if it keeps some apart."""
        return self.sample(n, window)

    @property
    def filled(self) -> float:
        """The share of its final size that it has."""
        return 1.0

    def connect(self, student: Agent, mix: Mix, n_states: int) -> None:  # noqa: B027
        """Meet the agent that will be trained, and learn how many observations its training usually needs."""

    def prepare(self, max_seconds: float) -> None:  # noqa: B027
        """Get ready for a run that is not resumed."""

    def grow(self, share: float, max_seconds: float, is_training: bool) -> None:  # noqa: B027
        """Fill that share of its final size, or as much as the time allows."""

    def seen_check(self, n_episodes: int | None) -> SeenCheck | None:
        """A check of both agents' returns, if it can play episodes."""
        return None

    def has_scored_below(self, score: float) -> bool:
        """Whether its episodes have shown that worse play earns less than that."""
        return False

    def tolerance(self) -> Tolerance | None:
        """How much of an error the teacher's task forgives, if its episodes have shown that."""
        return None

    def origin(self) -> dict[str, Any]:
        """What must be the same for a stopped run to go on."""
        return {"source of frames": type(self).__name__, "observation space": self.observation_space}

    def state_dict(self) -> dict[str, Any]:
        """What it has gathered, for a checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """The inverse of :meth:`state_dict`."""
