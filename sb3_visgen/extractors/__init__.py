"""Features extractors for ``policy_kwargs``."""

from sb3_visgen.extractors.extractor import CNSNExtractor, RandomNetworkExtractor, VisGenExtractor
from sb3_visgen.extractors.front_end import FrontEndExtractor

__all__ = ["CNSNExtractor", "FrontEndExtractor", "RandomNetworkExtractor", "VisGenExtractor"]
