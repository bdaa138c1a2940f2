"""Tell from footage of a place, with no reward, whether a robust agent will work there."""

from sb3_visgen.diagnosis.diagnosing import diagnose
from sb3_visgen.diagnosis.result import Diagnosis
from sb3_visgen.diagnosis.slips import Slip
from sb3_visgen.robust.camera_offset import CameraOffset

__all__ = ["CameraOffset", "Diagnosis", "Slip", "diagnose"]
