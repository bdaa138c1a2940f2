"""Put a front end before an SB3 extractor."""

from collections.abc import Mapping
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn

from sb3_visgen.observations.entries import from_entries, to_entries
from sb3_visgen.observations.options import layout_options
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.repair import FrameRepair


class FrontEndExtractor(BaseFeaturesExtractor):
    """
    Repairs each frame, and then calls another extractor. ``robustify`` makes and trains one.

    Reinforcement learning leaves the repairing network as it is, and trains the rest.

    :param observation_space: The observation space
    :param extractor_class: The extractor behind it
    :param normalize_images: The policy's argument of that name
    :param observation_layout: The options that describe the observation (see ``docs/observations.md``). Only colour is
        repaired. Without this argument they are read from ``kwargs``, and no image is guessed to be other than colour.
    :param align_frames: Also undo a turn, shift or zoom of the camera, before the repair
    :param keep_familiar: Leave an image as it is if the repair would hardly change it
    :param repair_version: That of the repairing network. Models that were saved without this argument have the first.
    :param kwargs: Arguments of ``extractor_class``
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        extractor_class: type[BaseFeaturesExtractor] = NatureCNN,
        normalize_images: bool = True,
        *,
        observation_layout: Mapping[str, Any] | None = None,
        align_frames: bool = False,
        keep_familiar: bool = False,
        repair_version: int = 1,
        **kwargs: Any,
    ) -> None:
        wrapped = extractor_class(observation_space, **kwargs)
        super().__init__(observation_space, wrapped.features_dim)
        if observation_layout is None:  # Agents that were saved without it have weights for every image.
            observation_layout = {"depth_keys": (), "segmentation_keys": ()} | layout_options(kwargs)
        images = ObservationSpec.infer(observation_space, **observation_layout).color_images
        self.image_keys = list(images)
        self.front_ends = nn.ModuleList(
            FrameRepair(image, normalize_images, align_frames, keep_familiar, repair_version) for image in images.values()
        )
        self.wrapped = wrapped

    def forward(self, observations: Any) -> th.Tensor:
        entries = to_entries(observations)
        for key, front_end in zip(self.image_keys, self.front_ends, strict=True):
            # Frozen by giving it no gradient: TRPO fails on parameters that do not require one.
            with th.set_grad_enabled(th.is_grad_enabled() and entries[key].requires_grad):
                entries[key] = front_end(entries[key])
        return self.wrapped(from_entries(entries, observations))
