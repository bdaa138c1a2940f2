"""A front end inside an SB3 policy."""

from collections.abc import Sequence
from typing import Any

import torch as th
from stable_baselines3.common.preprocessing import preprocess_obs

from sb3_visgen.adapters.policies import adapt, outermost_extractors, uncompiled
from sb3_visgen.augmentations.compose import keep_geometry
from sb3_visgen.extractors import FrontEndExtractor
from sb3_visgen.observations.entries import to_entries
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.patching import eval_mode
from sb3_visgen.robust.front_end import FrontEndSite
from sb3_visgen.robust.repair import REPAIR_VERSION, FrameRepair


def _options_at_extractor(spec: ObservationSpec) -> dict[str, Any]:
    """The description of the colour images as an extractor gets them, which may be standardised."""
    images, ranges = spec.color_images, {}
    for key, image in images.items():
        terms = spec.standardized.get(key)
        ranges[key] = image.color_range() if terms is None else (-terms.clip, terms.clip)
    return {
        "image_keys": list(images),
        "channels_first": {key: image.channels_first for key, image in images.items()},
        "frame_channels": {key: image.frame_channels for key, image in images.items()},
        "value_range": ranges,
    }


def front_end_arguments(policy: Any, spec: ObservationSpec, align: bool, version: int = REPAIR_VERSION) -> dict[str, Any]:
    """The arguments that give a policy a ``FrontEndExtractor`` around each extractor, or none if it has what it needs."""
    options: dict[str, Any] = {"keep_familiar": True} | ({"align_frames": True} if align else {})
    if policy.features_extractor_class is not FrontEndExtractor:
        options["extractor_class"] = policy.features_extractor_class
        options["repair_version"] = version
        options["normalize_images"] = policy.normalize_images
        options["observation_layout"] = _options_at_extractor(spec)
    elif all(policy.features_extractor_kwargs.get(name) for name in options):
        return {}
    return {
        "features_extractor_class": FrontEndExtractor,
        "features_extractor_kwargs": policy.features_extractor_kwargs | options,
        "net_arch": policy.net_arch,  # Its default depends on the extractor.
    }


def take_weights(policy: Any, before: Any) -> None:
    """Give a policy that was made with those arguments the weights that it had ``before``."""
    for module in policy.modules():
        if isinstance(module, FrameRepair):  # The policy has given it its own initialisation.
            module.reset_parameters()
    old, weights = before.state_dict(), policy.state_dict()
    for key in weights:
        old_key = key if key in old else key.replace(".wrapped.", ".", 1)
        weights[key] = old.get(old_key, weights[key])
    policy.load_state_dict(weights)


def optimizers_of(policy: Any) -> list[th.optim.Optimizer]:
    return [value for module in policy.modules() for value in vars(module).values() if isinstance(value, th.optim.Optimizer)]


class ExtractorSite(FrontEndSite):
    """The networks of the first extractor are trained, on images as SB3 has preprocessed them."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._augmenter = policy, adapt(policy).augmenter
        self._first, *self._others = outermost_extractors(policy)
        super().__init__(dict(zip(self._first.image_keys, self._first.front_ends, strict=True)))
        images = [] if self._augmenter is None else self._augmenter.by_image()
        self._crops = {key: keep_geometry(image.steps) for key, image, _ in images}

    def inputs(self, observations: Any) -> dict[str, th.Tensor]:
        if self._augmenter is not None:
            with eval_mode(self._augmenter):
                observations = self._augmenter(observations)
        return to_entries(preprocess_obs(observations, self._policy.observation_space, self._policy.normalize_images))

    def cropped(self, key: str, planes: th.Tensor) -> th.Tensor:
        for step in self._crops.get(key, ()):
            planes = step.evaluate(planes)
        return planes

    def all_repairs(self) -> list[FrameRepair]:
        return [repair for extractor in (self._first, *self._others) for repair in extractor.front_ends]

    def share(self) -> None:
        for extractor in self._others:
            extractor.front_ends.load_state_dict(self._first.front_ends.state_dict())


def wrap_extractors(policy: Any, front_ends: Sequence[FrontEndExtractor]) -> None:
    """Put each extractor of a policy into one of these, in place of any front end that it has."""
    replacements = dict(zip(outermost_extractors(policy), front_ends, strict=True))
    for module in list(policy.modules()):
        for name, child in list(module._modules.items()):
            if child in replacements:
                setattr(module, name, replacements[child])
    for old, new in replacements.items():
        new.wrapped = old.wrapped if isinstance(old, FrontEndExtractor) else old
        new.training = old.training


def move_front_ends(source: Any, model: Any) -> None:
    """
    Give a live model the front ends of its copy, in place, so that it goes on learning where it was.

    It then has the structure of that copy, which is the one that ``load`` will build.
    """
    policy = uncompiled(model.policy)
    names = {weights: name for name, weights in source.policy.named_parameters()}
    wrap_extractors(policy, outermost_extractors(source.policy))
    weights_by_name = dict(policy.named_parameters())
    for optimizer, wanted in zip(optimizers_of(policy), optimizers_of(source.policy), strict=True):
        for group, wanted_group in zip(optimizer.param_groups, wanted.param_groups, strict=True):
            group["params"] = [weights_by_name[names[weights]] for weights in wanted_group["params"]]
    model.policy_kwargs = source.policy_kwargs
    policy.features_extractor_class = source.policy.features_extractor_class
    policy.features_extractor_kwargs = source.policy.features_extractor_kwargs
