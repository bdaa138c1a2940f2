"""Replay buffers."""

from sb3_visgen.buffers._replay import FrameStackReplayBuffer

__all__ = ["FrameStackReplayBuffer"]
