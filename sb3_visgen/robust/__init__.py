"""Train any agent to withstand changes of its images. Nothing here imports SB3, or knows an env or a file."""

from sb3_visgen.robust import onnx_graph as onnx_graph  # It registers its adapter, and that of functions.
from sb3_visgen.robust.agent import Agent, register_agent
from sb3_visgen.robust.front_end import FrontEnd, WithFrontEnd
from sb3_visgen.robust.modules import ModuleAgent
from sb3_visgen.robust.outputs import Context, Outputs
from sb3_visgen.robust.sources import Batch, FrameSource

__all__ = ["Agent", "Batch", "Context", "FrameSource", "FrontEnd", "ModuleAgent", "Outputs", "WithFrontEnd", "register_agent"]
