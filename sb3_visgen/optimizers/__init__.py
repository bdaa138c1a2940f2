"""Optimizers for a policy's ``optimizer_class``."""

from sb3_visgen.optimizers.soap_adam import SoapAdam

__all__ = ["SoapAdam"]
