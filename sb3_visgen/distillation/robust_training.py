"""Make an agent robust in the call that trains it."""

from typing import Any

from stable_baselines3.common.callbacks import CallbackList
from typing_extensions import Unpack

from sb3_visgen.augmentations.compose import AugmentationSpec
from sb3_visgen.augmentations.mixes import Against, choose_mix, light_mix_against
from sb3_visgen.distillation.front_end_callback import FrontEndCallback
from sb3_visgen.methods.phase_in import Warmup
from sb3_visgen.methods.second_pass import SecondPassCallback
from sb3_visgen.observations.options import Layout, check_layout

_NOT_SET: Any = "not set"


class RobustTrainingCallback(CallbackList):
    """
    Make an agent keep working when its images change: ``model.learn(steps, RobustTrainingCallback())``.

    The agent learns exactly as it does without this callback. As ``learn`` ends, the model gets a front end that repairs
    each frame, trained as in ``robustify`` on frames from the run. The model then needs this package to load.

    With ``front_end=False`` the model stays a stock one, and a *second pass* on changed images is added to each gradient step.
    ``strength``, ``batch_share``, ``warmup`` and ``cross_norm`` are options of that pass, and setting one implies it.

    :param against: The changes to withstand, as in ``robustify``
    :param augmentation: Your own changes (see ``sb3_visgen.augmentations``), in place of ``against``
    :param strength: The length of the second pass's gradient, as a multiple of the algorithm's own. By default 3.
    :param batch_share: The share of each minibatch that gets a second pass. By default half.
    :param warmup: By default, or with ``"auto"``, the second pass is phased in as the return rises and settles.
        ``(start, end)`` phases it in between those fractions of the run, and None starts it at once.
    :param cross_norm: Also apply CrossNorm in the second pass, after each of the first two convolutions half the time
    :param verbose: 1 shows the progress of the front end
    :param front_end: False chooses the second pass
    :param layout: Options that describe the observation (see ``docs/observations.md``). By default, the model's.
    """

    def __init__(
        self,
        against: Against | None = None,
        augmentation: AugmentationSpec = "auto",
        strength: float = _NOT_SET,
        batch_share: float = _NOT_SET,
        warmup: Warmup = _NOT_SET,
        cross_norm: bool = _NOT_SET,
        verbose: int = 0,
        front_end: bool | None = None,
        **layout: Unpack[Layout],
    ) -> None:
        options = {"strength": strength, "batch_share": batch_share, "warmup": warmup, "cross_norm": cross_norm}
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not _NOT_SET}
        if front_end and given:
            raise ValueError(f"`{next(iter(given))}` is an option of the second pass, which a front end does not have.")
        if given or (front_end is not None and not front_end):
            changes = choose_mix(against, augmentation, light_mix_against)
            super().__init__([SecondPassCallback(changes, verbose=verbose, **given, **layout)])
        else:
            super().__init__([FrontEndCallback(against, augmentation, check_layout(layout), verbose)])
