"""Logging how far CNSN has grown, which an extractor cannot do itself."""

from stable_baselines3.common.callbacks import BaseCallback

from sb3_visgen.extractors import VisGenExtractor
from sb3_visgen.layers import CNSN


class CNSNStrengthCallback(BaseCallback):
    """
    Log the ``cnsn_strength`` of the policy's extractor as ``train/cnsn_strength``. It changes nothing.

    :param verbose: Verbosity level
    """

    def _init_callback(self) -> None:
        extractor = next((part for part in self.model.policy.modules() if isinstance(part, VisGenExtractor)), None)
        if extractor is None or not any(isinstance(part, CNSN) for part in extractor.modules()):
            raise ValueError("CNSNStrengthCallback needs a policy with a CNSNExtractor.")
        self._extractor = extractor

    def _on_rollout_start(self) -> None:
        self.logger.record("train/cnsn_strength", self._extractor.cnsn_strength)

    def _on_step(self) -> bool:
        return True
