"""Replay buffers."""

from sb3_visgen.buffers.replay import FrameStackReplayBuffer

__all__ = ["FrameStackReplayBuffer"]
