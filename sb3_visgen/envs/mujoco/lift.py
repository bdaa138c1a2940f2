"""Surreal's block lifting, rebuilt on dm_control.manipulation (Appendix I of the Network Randomization paper)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_visgen.checks import check_choice
from sb3_visgen.envs.mujoco.camera import PixelRenderer, load_dm_control
from sb3_visgen.envs.mujoco.textures import texture_png
from sb3_visgen.envs.requirements import MUJOCO

# A look is (table, floor, block). Each is a colour, or a labmaze texture as "surface style colour".
_TABLES = ("white", "royalblue", "gray", "orange", "purple")
_BLOCKS = ("red", "blue", "green", "yellow", "cyan")
_LOOKS = {
    "train": [(_TABLES[0], "dimgray", _BLOCKS[0])],
    "domain_randomization": [(table, "dimgray", block) for table in _TABLES for block in _BLOCKS],
    "test": [
        ("floor 1 orange", "floor 2 green", "magenta"),
        ("floor 3 green", "floor 4 blue", "pink"),
        ("floor 5 blue", "floor 5 orange", "saddlebrown"),
        ("wall 2 yellow", "floor 1 blue", "black"),
        ("wall 4 red", "floor 3 blue", "silver"),
    ],
}
SPLITS = tuple(_LOOKS)

_BLOCK = "unnamed_model/geom"
_HALF_SIDE = 0.025
_SUCCESS_HEIGHT = 0.04


def _build_task(styles: set[str]) -> Any:
    """dm_control's box lifting, with a block that fits the hand, and a table in place of the ground."""
    from dm_control import mjcf
    from dm_control.manipulation import lift
    from matplotlib.colors import to_rgba

    task = lift.lift_large_box_vision()
    task.task_observables["front_close"].enabled = False
    model = task.root_entity.mjcf_model
    block = model.find("geom", _BLOCK)
    for corner in block.parent.find_all("site"):
        corner.pos = np.sign(corner.pos) * _HALF_SIDE
    block.size, block.mass = [_HALF_SIDE] * 3, 0.1

    # The ground still carries the block, but is hidden. Table and floor are only drawn.
    model.find("geom", "ground").group = 3
    scenery = {"contype": 0, "conaffinity": 0}
    model.worldbody.add("geom", name="table", type="box", size=(0.3, 0.42, 0.02), pos=(0, 0.12, -0.02), **scenery)
    model.worldbody.add("geom", name="floor", type="plane", size=(4, 4, 8), pos=(0, 0, -0.5), **scenery)
    model.visual.quality.numquads = 1
    for style in sorted(styles):
        if " " in style:
            png = mjcf.Asset(texture_png(*style.split(maxsplit=1)), ".png")
            texture = model.asset.add("texture", name=style, type="2d", file=png)
            model.asset.add("material", name=style, texture=texture, texuniform=True, texrepeat=(4, 4), specular=0)
        else:
            model.asset.add("material", name=style, rgba=to_rgba(style), specular=0)
    return task


class LiftEnv(gym.Env):
    """
    Lift a block with a Jaco arm, from a camera (``image``) and the arm's own sensors (``proprioception``).

    Nine actions in [-1, 1] are joint and finger velocities. The reward of each of the 250 steps rises linearly
    from 0 to 1 as the block is lifted by 30 cm. ``info["is_success"]`` says whether it is 4 cm above the table.

    :param split: ``train`` has one look, ``domain_randomization`` 25 including it, and ``test`` five others
    :param image_size: Side of the RGB image
    :param fast_render: Small shadow maps and no multisampling
    :param render_mode: ``rgb_array`` or None
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(
        self, split: str = "train", image_size: int = 84, fast_render: bool = True, render_mode: str | None = None
    ) -> None:
        check_choice("split", split, SPLITS)
        load_dm_control(MUJOCO)
        from dm_control import composer

        self.split = split
        self.render_mode = render_mode
        self.looks = _LOOKS[split]
        task = _build_task({style for look in self.looks for style in look})
        self._env = composer.Environment(task, time_limit=10.0 - 1e-6, recompile_mjcf_every_episode=False)
        self._env.reset()  # It compiles the model once more, which would discard the camera's context.
        self.physics = self._env.physics
        self._camera = PixelRenderer(self.physics, "front_close", image_size, fast_render)

        self._action_scale = self._env.action_spec().maximum
        self.action_space = spaces.Box(-1.0, 1.0, self._action_scale.shape, np.float32)
        n_sensors = sum(int(np.prod(spec.shape)) for spec in self._env.observation_spec().values())
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (image_size, image_size, 3), np.uint8),
            proprioception=spaces.Box(-np.inf, np.inf, (n_sensors,), np.float32),
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        task_seed, look_seed = self.np_random.integers(2**32, size=2).tolist()
        self._env.random_state.seed(task_seed)
        timestep = self._env.reset()
        self.look = self.looks[look_seed % len(self.looks)]
        model = self.physics.model.ptr
        for geom, style in zip(("table", "floor", _BLOCK), self.look, strict=True):
            model.geom(geom).matid = model.material(style).id
        return self._observe(timestep), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        timestep = self._env.step(self._action_scale * np.clip(action, -1.0, 1.0))
        terminated = bool(timestep.discount == 0)
        info = {"is_success": bool(self.block_position[2] > _HALF_SIDE + _SUCCESS_HEIGHT)}
        return self._observe(timestep), float(timestep.reward), terminated, timestep.last() and not terminated, info

    def render(self) -> Any:
        return self._camera.render() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.physics.free()

    @property
    def block_position(self) -> np.ndarray:
        return self.physics.named.data.geom_xpos[_BLOCK].copy()

    def _observe(self, timestep: Any) -> dict[str, np.ndarray]:
        sensors = np.concatenate([np.ravel(value) for value in timestep.observation.values()], dtype=np.float32)
        return {"image": self._camera.render(), "proprioception": sensors}
