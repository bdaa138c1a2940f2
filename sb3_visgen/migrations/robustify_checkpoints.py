"""Bring a checkpoint of ``robustify`` to format 9, so that the call that wrote it goes on from it."""

import re
import sys
from typing import Any

import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from sb3_visgen.storage.settings import settings_as_text

# What a call got in formats 1 and 2, if it left these out
_OLD_DEFAULTS = {
    "augmentation": [{"background": {"p": 0.7}}, {"recolor": {"p": 0.75}}, {"lighting": {"p": 0.3}}],
    "n_states": 20_000,
}
# The name of a weight of a front end: its image's number, and the rest
_FRONT_END_WEIGHT = re.compile(r".+\.front_ends\.(\d+)\.(.+)")
# A weight that every repairing network has, in a policy or before a module
_PLACE = re.compile(r"\.(front_ends|repairs)\.\d+\.place$")


def upgrade_checkpoint(
    content: dict[str, Any], identity: dict[str, str], defaults: dict[str, Any], teacher: Any
) -> dict[str, Any]:
    """
    Change the content in place, and return it.

    :param identity: That of the call that wants to go on
    :param defaults: What that call would have as its ``augmentation`` and ``n_states``, had it left them out
    :param teacher: The network of that call's teacher
    """
    has_front_end = content["identity"].get("front_end") == "True"
    if content["format"] < 4 and has_front_end:
        best = content["state"].get("best")
        for weights in [content["policy"], *([best[1]] if best else [])]:
            _clear_thresholds(weights)
    if content["format"] in (3, 4) and has_front_end:  # Its weights get today's names as they are loaded.
        _forget_stages(content)
    if content["format"] >= 3:
        return content
    content["identity"] = _upgrade_identity(content["identity"], identity, settings_as_text(defaults))
    if content["identity"] != identity:  # The caller refuses it, and says why.
        return content
    if content["format"] == 1:
        _upgrade_labels(content["dataset"]["tables"][-1], teacher)
    if identity["front_end"] == "True":
        _upgrade_front_ends(content["policy"])
        _forget_stages(content)
    return content


def _upgrade_labels(labels: dict[str, th.Tensor], teacher: Any) -> None:
    """Continuous actions went from -1 to 1 between their bounds, and no action was masked."""
    if "action" in labels:
        actions, space = labels["action"], teacher.action_space
        half_low, half_high = (actions.new_tensor(bound.ravel() / 2) for bound in (space.low, space.high))
        labels["action"] = half_high + half_low + (half_high - half_low) * actions
    if isinstance(teacher, MaskableActorCriticPolicy):
        shape = *labels["value"].shape[:2], len(teacher.state_dict()["action_net.bias"])
        labels["action_masks"] = th.ones(shape, dtype=th.bool)


def _upgrade_identity(stored: dict[str, str], given: dict[str, str], defaults: dict[str, str]) -> dict[str, str]:
    """A setting that was not recorded is taken to be the same, and an old default agrees with today's. No run had footage."""
    stored = {name: value for name, value in given.items() if name != "footage"} | stored
    for name, old_default in settings_as_text(_OLD_DEFAULTS).items():
        if stored.get(name) == old_default and given.get(name) == defaults[name]:
            stored[name] = given[name]
    return stored


def _clear_thresholds(weights: dict[str, th.Tensor]) -> None:
    """Each front end gets thresholds of 0, which the end of the run replaces."""
    for owner in [key.removesuffix("place") for key in weights if _PLACE.search(key)]:
        weights[f"{owner}familiar_change"], weights[f"{owner}unfamiliar_limits"] = th.zeros(2), th.zeros(3)


def _upgrade_front_ends(weights: dict[str, th.Tensor]) -> None:
    """
    Only those of the first extractor were trained, and the others got their weights as a stage ended. They get them now,
    as the run may go on after the end of today's stage.
    """
    first: dict[tuple[str, str], th.Tensor] = {}
    for key in list(weights):
        if match := _FRONT_END_WEIGHT.fullmatch(key):
            image, name = match.groups()
            weights[key] = first.setdefault((image, name), weights[key])


def _forget_stages(content: dict[str, Any]) -> None:
    """They were others. With no plan, the trainer finds its place by the updates and seconds so far, up to this stage."""
    content.pop("plan", None)
    content["state"]["stage"] = sys.maxsize
