"""Train any agent to withstand changes of its images. Nothing here imports SB3, or knows an env."""

from sb3_visgen.robust import functions, modules, onnx_graph  # noqa: F401  Each registers its adapter.
from sb3_visgen.robust.agent import Agent, register_agent
from sb3_visgen.robust.front_end import FrontEnd, WithFrontEnd
from sb3_visgen.robust.outputs import Context, Outputs
from sb3_visgen.robust.sources import Batch, FrameSource

__all__ = ["Agent", "Batch", "Context", "FrameSource", "FrontEnd", "Outputs", "WithFrontEnd", "register_agent"]
