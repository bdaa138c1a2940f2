"""Features extractors for ``policy_kwargs``."""

from sb3_visgen.extractors.extractor import CNSNExtractor, RandomNetworkExtractor, VisGenExtractor

__all__ = ["CNSNExtractor", "RandomNetworkExtractor", "VisGenExtractor"]
