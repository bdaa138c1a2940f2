"""What the package asks of an SB3 policy of any family."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_visgen.robust.outputs import Context, Outputs


class Decision(NamedTuple):
    """
    :param actions: The actions, before any clipping or rescaling
    :param confidence: How firmly each row prefers its best action
    :param votes: For each part of a discrete action, what an ensemble averages before it takes the largest
    :param state: The next state of a recurrent policy
    """

    actions: th.Tensor
    confidence: th.Tensor
    votes: Sequence[th.Tensor] = ()
    state: Any = None


class ScoreSource(NamedTuple):
    """The method that computes the scores of discrete actions when a policy acts, and how to read them from its result."""

    owner: nn.Module
    method: str
    read: Callable[[Any], th.Tensor]


def action_bounds(space: Any, like: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """The middle of a ``Box`` of actions and half its width, which is finite even between the largest floats."""
    half_low, half_high = (like.new_tensor(bound.ravel() / 2) for bound in (space.low, space.high))
    return half_high + half_low, half_high - half_low


def unscale_actions(actions: th.Tensor, space: Any) -> th.Tensor:
    """From [-1, 1] to the env's units."""
    middle, half_width = action_bounds(space, actions)
    return middle + half_width * actions


def continuous_decision(actions: th.Tensor, mean: th.Tensor) -> Decision:
    # The log-probability is flat at the mean. The gradient of half the squared length moves the action along itself.
    return Decision(actions, 0.5 * mean.flatten(1).square().sum(1))


def outermost_extractors(module: nn.Module) -> list[Any]:
    """The extractors of actor, critics and targets, each once, without those that they hold."""
    if isinstance(module, BaseFeaturesExtractor):
        return [module]
    return list(dict.fromkeys(extractor for child in module.children() for extractor in outermost_extractors(child)))


class PolicyAdapter:
    """Any policy. Its subclasses know a family each, and ``adapt`` gives the right one."""

    # Whether it takes its best action even when it is not asked to be deterministic
    greedy = False
    recurrent = False
    masked = False
    # The names of each network that follows another, and of that other
    targets: Sequence[tuple[str, str]] = ()

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    @property
    def acting_extractor(self) -> Any:
        """The one that ``predict`` uses. Policies build their actor or online network first."""
        return outermost_extractors(self.policy)[0]

    @property
    def augmenter(self) -> Any:
        """The ``ObservationAugmenter`` that comes before the extractors, and may crop, if the policy has one."""
        return None

    @property
    def score_source(self) -> ScoreSource | None:
        return None

    def decide(
        self, obs: Any, deterministic: bool = True, state: Any = None, starts: Any = None, masks: Any = None
    ) -> Decision:
        """Act on a batch of tensors. The other arguments are those of ``predict``."""
        actions = self.policy._predict(obs, deterministic)
        return continuous_decision(actions, actions)

    def outputs(self, obs: Any, context: Context) -> Outputs:
        """All that the policy says about a batch. A continuous action is in the env's units."""
        raise ValueError(
            f"Cannot tell what a {type(self.policy).__name__} computes, as it is no actor-critic and no Q-network of SB3. "
            "Register an adapter for it, as docs/extending.md shows."
        )

    def heads(self, extractor: nn.Module, features: th.Tensor, batch: Any = None) -> Outputs:
        """
        As much of that as one extractor's features determine, in the middle of an update. An action lies in [-1, 1].

        :param batch: A rollout buffer's samples, with any masks and LSTM states. The features are those of its first rows.
        """
        return Outputs()

    def sequence_length(self, batch: Any) -> int:
        """A rollout buffer's samples are sequences of so many rows."""
        return 1

    def real_rows(self, batch: Any, n_rows: int) -> th.Tensor | slice:
        """Those of its first rows that are not padding."""
        return slice(None)

    def update_targets(self) -> None:
        for target, source in self.targets:
            if (network := getattr(self.policy, target, None)) is not None:
                network.load_state_dict(getattr(self.policy, source).state_dict())

    def make_exportable(self) -> None:
        """Change the policy, which must be a copy, so that the exporters can follow it."""
