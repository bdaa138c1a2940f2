"""Environments with seen and unseen splits. Importing registers them, and loads no simulator."""

from sb3_visgen.envs.procgen.vec_env import native_pool
from sb3_visgen.envs.registry import register as _register
from sb3_visgen.envs.registry import splits
from sb3_visgen.envs.shift import VisualShift, shifted_envs
from sb3_visgen.envs.vec_env import make_vec_env

_register()

__all__ = ["VisualShift", "make_vec_env", "native_pool", "shifted_envs", "splits"]
