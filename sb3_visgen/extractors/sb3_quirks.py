"""What it takes for stock SB3 to treat our extractor rightly."""

from typing import Any

from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn


class HeadlessLikeNatureCNN(type):
    """
    Makes a class compare equal to ``NatureCNN``.

    SB3's policies choose their default ``net_arch`` by ``features_extractor_class == NatureCNN``, and give any other
    extractor a 64x64 head. Swapping the extractor would then change two things, and the features would not be the
    penultimate layer, where the feature matching loss belongs.
    """

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is NatureCNN

    __hash__ = type.__hash__


def keep_loading_strict(extractor: nn.Module, incompatible: Any) -> None:
    """
    Make missing weights an error in SB3's ``load``.

    If the error names ``pi_features_extractor``, SB3 takes the file for one from before that name, loads what there
    is, and says that the model should work. No file with this extractor is that old, so the name is left out.
    """
    for keys in incompatible:
        keys[:] = [key.replace("pi_features_extractor", "(actor's) features_extractor") for key in keys]
