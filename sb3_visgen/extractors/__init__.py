"""Features extractors for ``policy_kwargs``."""

from sb3_visgen.extractors._extractor import CNSNExtractor, RandomNetworkExtractor, VisGenExtractor

__all__ = ["CNSNExtractor", "RandomNetworkExtractor", "VisGenExtractor"]
