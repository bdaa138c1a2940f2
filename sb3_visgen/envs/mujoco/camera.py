"""Off-screen rendering of a dm_control ``Physics``."""

import importlib
import os
import sys
import warnings
from typing import Any

import numpy as np

from sb3_visgen.checks import as_count
from sb3_visgen.envs.requirements import GL_REMEDY, Requirements, has_display, has_library
from sb3_visgen.triton_import import import_triton

_MAX_IMAGE_SIZE = 2048
# In smaller images, thin limbs fall between the pixels without multisampling.
_MIN_UNSMOOTHED_SIZE = 64


def prepare_opengl() -> None:
    """Without a display, choose EGL or OSMesa. MuJoCo's libraries would choose GLFW, and fail at the first frame."""
    import_triton()
    if sys.platform != "linux" or "MUJOCO_GL" in os.environ or has_display():
        return
    if backends := [name.lower() for name in ("EGL", "OSMesa") if has_library(name)]:
        os.environ["MUJOCO_GL"] = backends[0]
        # dm_control chooses when it is imported, which the user may have done already.
        if "dm_control._render" in sys.modules:
            importlib.reload(sys.modules["dm_control._render"])


def load_dm_control(requirements: Requirements) -> None:
    requirements.require()
    try:
        prepare_opengl()
        importlib.import_module("dm_control.composer")
    except (ImportError, AttributeError, RuntimeError) as error:
        raise ImportError(f"dm_control cannot load OpenGL ({error}). {GL_REMEDY}") from error
    # That import sets every deprecation to be shown each time, and with NumPy 2.5 dm_control causes thousands itself.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"dm_control\.")


class PixelRenderer:
    """
    Renders square RGB images, reusing one scene.

    :param physics: The simulation. It must not have rendered yet, as the quality is fixed at the first time.
    :param camera_id: Number or name of the model's camera
    :param size: Side of the image
    :param fast: Small shadow maps and, from 64 pixels up, no multisampling
    """

    def __init__(self, physics: Any, camera_id: int | str, size: int, fast: bool) -> None:
        from dm_control import mujoco

        if as_count("image_size", size, minimum=16) > _MAX_IMAGE_SIZE:
            raise ValueError(f"`image_size` can be at most {_MAX_IMAGE_SIZE}, got {size}.")
        self._physics = physics
        visual = physics.model.vis
        visual.global_.offwidth = visual.global_.offheight = size
        if fast:
            visual.quality.shadowsize = 256
            if size >= _MIN_UNSMOOTHED_SIZE:
                visual.quality.offsamples = 0
        try:
            self._contexts = physics.contexts
        except Exception as error:  # Each backend has its own error types.
            raise ImportError(f"MuJoCo cannot create an OpenGL context ({error}). {GL_REMEDY}") from error
        self._camera = mujoco.Camera(physics, size, size, camera_id)
        self._id = camera_id
        # A rotation in the camera's own axes, on top of however the model aims it
        self.turn: np.ndarray | None = None

    def render(self) -> np.ndarray:
        if self.turn is None:
            return self._camera.render().copy()
        axes = self._physics.data.ptr.camera(self._id).xmat
        aimed = axes.copy()
        axes[:] = (aimed.reshape(3, 3) @ self.turn).ravel()
        frame = self._camera.render().copy()
        axes[:] = aimed
        return frame

    def texture(self, name: str) -> np.ndarray:
        """A writable view of a texture's pixels. Call :meth:`upload` after changing them."""
        model = self._physics.model.ptr
        index = model.texture(name).id
        shape = (model.tex_height[index], model.tex_width[index], model.tex_nchannel[index])
        return model.tex_data[model.tex_adr[index] :][: np.prod(shape)].reshape(shape)

    def upload(self, name: str) -> None:
        import mujoco

        model = self._physics.model.ptr
        with self._contexts.gl.make_current() as context:
            context.call(mujoco.mjr_uploadTexture, model, self._contexts.mujoco.ptr, model.texture(name).id)
