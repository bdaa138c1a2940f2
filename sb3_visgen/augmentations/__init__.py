"""
Batched image augmentations, as ``nn.Module``s that know nothing of Stable-Baselines3.

They take (batch, frames * channels, height, width) in [0, 1], change all frames of a sample alike, stay on its
device and never write to it. Wherever an augmentation is an argument, it is a name, a ``{name: options}`` dict,
or a list of those to apply in turn.
"""

from sb3_visgen.augmentations._base import Augmentation
from sb3_visgen.augmentations._color import ColorJitter, Convolution, Cutout, Greyout, Inversion, Recolor
from sb3_visgen.augmentations._geometric import Crop, Shift
from sb3_visgen.augmentations._overlay import Overlay, ShiftedOverlay

__all__ = [
    "Augmentation",
    "ColorJitter",
    "Convolution",
    "Crop",
    "Cutout",
    "Greyout",
    "Inversion",
    "Overlay",
    "Recolor",
    "Shift",
    "ShiftedOverlay",
]
