"""Repair every colour image of an observation before an agent sees it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch as th
from torch import nn

from sb3_visgen.observations.entries import from_entries, to_entries
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import patch
from sb3_visgen.robust.repair import REPAIR_VERSION, FrameRepair
from sb3_visgen.robust.unfamiliarity import choose_limits, highest, measure, require_limits, score

# A change or a move is familiar at least up to this multiple of the one that this share of the known frames stay below.
_FAMILIAR_MARGIN, _FAMILIAR_SHARE = 1.25, 0.99
# A measure may be 0 on all known frames, and they must still be below its threshold.
_LEAST_THRESHOLD = 1e-4


class FrontEnd(nn.Module):
    """Takes a batch of observations as tensors, and returns it with its frames repaired, in the same layout and range."""

    def __init__(self, images: Mapping[str, ImageSpec], align: bool = False, version: int = REPAIR_VERSION) -> None:
        super().__init__()
        self.image_keys, self.version = list(images), version
        self.repairs = nn.ModuleList(
            FrameRepair(image, scaled=False, align=align, keep_familiar=True, version=version) for image in images.values()
        )

    def forward(self, observations: Any) -> Any:
        entries = to_entries(observations)
        for key, repair in zip(self.image_keys, self.repairs, strict=True):
            entries[key] = repair(entries[key].float())
        return from_entries(entries, observations)


class WithFrontEnd(nn.Module):
    """
    What ``robustify`` returns for an agent that is not SB3's. Call it as you call that agent.

    :param front_end: Repairs the observations, which are the first argument of a call
    :param agent: A copy of the original
    :param spec: What the observations hold
    """

    def __init__(self, front_end: FrontEnd, agent: Any, spec: ObservationSpec) -> None:
        super().__init__()
        self.front_end, self.agent, self.spec = front_end, agent, spec

    def forward(self, observations: Any, *args: Any, **kwargs: Any) -> Any:
        return self.agent(self.front_end(observations), *args, **kwargs)


@contextmanager
def _replaced(repairs: Iterable[FrameRepair], forward: Callable[[FrameRepair, th.Tensor], th.Tensor]) -> Iterator[None]:
    with ExitStack() as stack:
        for repair in repairs:
            stack.enter_context(patch(repair, "forward", partial(forward, repair)))
        yield


class FrontEndSite:
    """
    Where the repairing networks sit in an agent. This one stands for the usual place, before all of it.

    :param repairs: The network of each image, by key
    """

    def __init__(self, repairs: Mapping[str, Any]) -> None:
        self.repairs: Mapping[str, FrameRepair] = repairs

    @property
    def aligns(self) -> bool:
        return any(repair.alignment is not None for repair in self.repairs.values())

    def inputs(self, observations: Any) -> dict[str, th.Tensor]:
        """What the networks get, by key, when the agent gets these observations."""
        return {key: entry.float() for key, entry in to_entries(observations).items()}

    def cropped(self, key: str, planes: th.Tensor) -> th.Tensor:
        """The part of an image's planes that its network gets."""
        return planes

    def bypassed(self) -> AbstractContextManager[None]:
        """In this block, the policy gets its frames as they are."""
        return _replaced(self.all_repairs(), lambda repair, frames: frames)

    def showing(self, images: Mapping[str, th.Tensor]) -> AbstractContextManager[None]:
        """In this block, the networks of those keys give those images, whatever they get."""
        repairs = [repair for repair in self.all_repairs() if repair.shape.key in images]
        return _replaced(repairs, lambda repair, frames: images[repair.shape.key])

    def all_repairs(self) -> list[FrameRepair]:
        """These networks, and any copies of them that the agent has."""
        return list(self.repairs.values())

    @th.no_grad()
    def learn_scenery(self, observations: Any) -> None:
        """Show the networks what the usual picture is, unless they have been trained."""
        inputs = self.inputs(observations)
        for key, repair in self.repairs.items():
            repair.painter.learn_scenery(repair.colors(inputs[key])[:, -1])

    @th.no_grad()
    def take_as_unmoved(self, batches: Sequence[Any]) -> None:
        """Let the alignments ignore moves as large as those that they wrongly find in these observations."""
        inputs = [self.inputs(observations) for observations in batches]
        for key, repair in self.repairs.items():
            if repair.alignment is not None:
                poses = th.cat([repair.alignment(repair.colors(entries[key])[:, -1])[-1] for entries in inputs])
                repair.alignment.allow_for(_FAMILIAR_MARGIN * repair.alignment.size_of(poses).quantile(_FAMILIAR_SHARE))
        self.share()

    @th.no_grad()
    def take_as_familiar(self, batches: Sequence[Any]) -> None:
        """Raise the networks' thresholds, if need be, so that they leave nearly all of these observations as they are."""
        inputs = [self.inputs(observations) for observations in batches]
        for key, repair in self.repairs.items():
            if repair.familiar_change is not None:
                changes = th.cat([repair.change(entries[key]) for entries in inputs])
                usual = changes.quantile(_FAMILIAR_SHARE, dim=0)
                repair.familiar_change.clamp_(min=(_FAMILIAR_MARGIN * usual).clamp(min=_LEAST_THRESHOLD))
        self.share()

    @th.no_grad()
    def unfamiliarity(self, observations: Any) -> th.Tensor:
        """A score for each of a batch of observations, as the agent sees them. One above 1 is unlike those of training."""
        require_limits(self.repairs.values())
        return highest([score(self.repairs[key], measures) for key, measures in self._measures(observations).items()])

    @th.no_grad()
    def choose_unfamiliar_limits(self, batches: Iterable[Any]) -> None:
        """Make 1% of these observations score above 1."""
        measures = th.cat([th.stack(list(self._measures(observations).values())) for observations in batches], dim=1)
        for repair, limits in zip(self.repairs.values(), choose_limits(measures), strict=True):
            repair.unfamiliar_limits = limits.clone()
        self.share()

    def _measures(self, observations: Any) -> dict[str, th.Tensor]:
        inputs = self.inputs(observations)
        colors = {key: repair.colors(inputs[key]) for key, repair in self.repairs.items()}
        return {key: measure(frames, self.repairs[key].repaired(frames)) for key, frames in colors.items()}

    def share(self) -> None:
        """Give the weights of these networks to any copies of them that the agent has."""
