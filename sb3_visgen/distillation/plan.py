"""Choose how a call of ``robustify`` trains its copy: with a front end or without, on which mix, and in which stages."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.mixes import Against, choose_mix, repair_mix_against
from sb3_visgen.distillation.checkpoint import StoredParts
from sb3_visgen.distillation.place_mix import Fitting, place_mix
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.randomness import fork_global_rngs
from sb3_visgen.robust import Agent, FrameSource
from sb3_visgen.robust.mix import Mix, suits_alignment
from sb3_visgen.robust.repair import REPAIR_VERSION
from sb3_visgen.robust.schedule import Recipe, choose_recipe, going_on
from sb3_visgen.robust.trainer import Settings

# The most of a time budget for the seen observations that footage is compared with
_GATHERING_SHARE = 0.1


@dataclass
class MethodOptions:
    """The arguments of ``robustify`` that bear on its method."""

    against: Against | None
    augmentation: AugmentationSpec
    front_end: bool | None
    footage: Any
    has_own_student: bool

    def __post_init__(self) -> None:
        choose_mix(self.against, self.augmentation)  # It checks them.
        if self.footage is not None:
            if self.front_end is not None and not self.front_end:
                raise ValueError("`footage` fits a front end to a place, so it does not go with `front_end=False`.")
            self.front_end = True


class Plan(NamedTuple):
    """
    :param copy: The agent to train, behind any front end that it gets
    :param identity: The choices that a call must agree on to go on from a checkpoint
    :param defaults: The parts of a checkpoint's identity that a call gets if it leaves them out
    """

    copy: Agent
    mix: Mix
    recipe: Recipe
    identity: dict[str, Any]
    defaults: dict[str, Any]


def make_plan(
    teacher: Agent,
    copy: Agent,
    source: FrameSource,
    spec: ObservationSpec,
    options: MethodOptions,
    settings: Settings,
    stored: StoredParts | None,
) -> Plan:
    """:param stored: Those of a stopped run. Where a call leaves them open, it goes on as it began."""
    front_end, is_frozen = options.front_end, not options.has_own_student
    if front_end is None and stored is not None:
        front_end = stored.front_end
    is_open = front_end is None
    if front_end is None:
        front_end = is_frozen and bool(spec.color_images) and copy.takes_front_end(spec)
    aligns = front_end and (stored is None or stored.alignment) and suits_alignment(spec)
    asked_for = choose_mix(options.against, options.augmentation, aligns=aligns)
    changes = choose_mix(options.against, options.augmentation, repair_mix_against, aligns) if front_end else asked_for
    make_mix = partial(Mix, spec, seed=settings.seed, device=copy.device, dtype=settings.dtype, repeatable=copy.window > 1)
    mix, fitting = make_mix(changes), None
    if is_open and not mix.is_repairable:
        front_end = False

    if front_end:
        mix.require_repairable()
        if options.footage is not None:
            aligns = aligns and suits_alignment(mix.spec)  # The augmentations may have told of a segmentation.
            seconds = _GATHERING_SHARE * (settings.time_budget or math.inf)
            fitting = place_mix(options.footage, changes, copy, source, mix, aligns, settings.seed, seconds)
            mix = make_mix(fitting.changes)
        with fork_global_rngs(settings.seed):
            copy = copy.with_front_end(mix.spec, mix.can_align, REPAIR_VERSION if stored is None else stored.version)
    else:
        copy.check_trainable()
    recipe = _recipe(teacher, copy, mix, is_frozen, fitting)
    identity = {"augmentation": asked_for, "front_end": front_end} | ({} if fitting is None else {"footage": fitting.digest})
    defaults = {"augmentation": choose_mix(None, "auto", aligns=aligns), "n_states": recipe.n_states}
    return Plan(copy, mix, recipe, identity, defaults)


def _recipe(teacher: Agent, copy: Agent, mix: Mix, frozen: bool, fitting: Fitting | None) -> Recipe:
    """An alignment must get to know a place even if nothing moves there. A new one needs all the usual updates."""
    if copy.front_end is None or fitting is None:
        return choose_recipe(copy.front_end is not None, frozen, mix.can_align, teacher.has_gradient)
    recipe, before = choose_recipe(True, frozen, copy.front_end.aligns, teacher.has_gradient), teacher.find_front_end()
    goes_on = frozen and before is not None and before.aligns == copy.front_end.aligns
    return going_on(recipe, fitting.realigns) if goes_on else recipe
