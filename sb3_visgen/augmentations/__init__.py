"""
Batched image augmentations, as ``nn.Module``s that know nothing of Stable-Baselines3.

They take (batch, frames * channels, height, width) in [0, 1], change all frames of a sample alike, stay on its
device and never write to it. Wherever an augmentation is an argument, it is a name, a dotted path, a class, an
instance, any function or module on image batches, a ``{name: options}`` dict, or a list of those to apply in turn.
"""

from sb3_visgen.augmentations.background import Background
from sb3_visgen.augmentations.base import Augmentation
from sb3_visgen.augmentations.clutter import Clutter
from sb3_visgen.augmentations.color import (
    ColorJitter,
    Convolution,
    Cutout,
    Greyout,
    Inversion,
    Lighting,
    MixedConvolution,
    Recolor,
)
from sb3_visgen.augmentations.compose import Compose, OneOf
from sb3_visgen.augmentations.geometric import Camera, Crop, Shift
from sb3_visgen.augmentations.overlay import Overlay, ShiftedOverlay
from sb3_visgen.augmentations.sensor import JPEG, Blur, Noise
from sb3_visgen.augmentations.transform import Transform

__all__ = [
    "JPEG",
    "Augmentation",
    "Background",
    "Blur",
    "Camera",
    "Clutter",
    "ColorJitter",
    "Compose",
    "Convolution",
    "Crop",
    "Cutout",
    "Greyout",
    "Inversion",
    "Lighting",
    "MixedConvolution",
    "Noise",
    "OneOf",
    "Overlay",
    "Recolor",
    "Shift",
    "ShiftedOverlay",
    "Transform",
]
