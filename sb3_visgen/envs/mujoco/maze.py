"""DeepMind Lab's exploration task, rebuilt in MuJoCo (Appendix G of the Network Randomization paper)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_visgen.checks import as_count, check_choice
from sb3_visgen.envs.mujoco.camera import PixelRenderer, load_dm_control
from sb3_visgen.envs.mujoco.textures import FLOORS, WALLS, texture_png
from sb3_visgen.envs.requirements import MUJOCO

# Which of the ten shuffled floors, and of the ten shuffled walls, each split combines.
_THEMES = {"train": slice(0, 1), "domain_randomization": slice(0, 4), "test": slice(4, 10)}
SPLITS = tuple(_THEMES)

_STEPS_PER_SECOND = 15  # DeepMind Lab's 60 frames a second, with an action repeat of 4
_TIME_LIMIT = 90 * _STEPS_PER_SECOND
# Lengths are in cells.
_MIN_SIZE, _MAX_SIZE = 7, 31
_SPEED = 0.2
_TURN = np.radians(8.5)
_BODY = 0.2
_REACH = 0.5
# Forward, to the left and turning left, in the order of the paper's Table 5.
_ACTIONS = [(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1), (1, 0, 1), (1, 0, -1)]


def _build_model(walls: np.ndarray) -> tuple[str, dict[str, bytes]]:
    files, assets, side = {}, [], len(walls)
    for surface, themes, kind in (("floor", FLOORS, "2d"), ("wall", WALLS, "cube")):
        for index, theme in enumerate(themes):
            name = f"{surface}{index}"
            files[f"{name}.png"] = texture_png(surface, theme)
            repeat = f'texrepeat="{side} {side}"' if surface == "floor" else ""
            assets.append(f'<texture name="{name}" type="{kind}" file="{name}.png"/>')
            assets.append(f'<material name="{name}" texture="{name}" specular="0" {repeat}/>')
    boxes = [f'<geom type="box" size=".5 .5 .5" pos="{x + 0.5} {y + 0.5} .5"/>' for x, y in np.argwhere(walls)]
    xml = f"""
    <mujoco>
      <statistic extent="{side}"/>
      <visual>
        <headlight ambient=".7 .7 .7" diffuse=".3 .3 .3" specular="0 0 0"/>
        <quality numquads="1" numslices="12" numstacks="8"/>
        <map znear=".005"/>
      </visual>
      <asset>
        <texture type="skybox" builtin="gradient" rgb1=".4 .6 .8" rgb2=".8 .9 1" width="32" height="32"/>
        {"".join(assets)}
      </asset>
      <worldbody>
        <geom name="floor" type="plane" size="{side / 2} {side / 2} {side}" pos="{side / 2} {side / 2} 0"/>
        {"".join(boxes)}
        <body name="eye" mocap="true"><camera pos="0 0 .45" xyaxes="0 -1 0 0 0 1" fovy="90"/></body>
        <body name="goal" mocap="true"><site type="sphere" size=".22" pos="0 0 .35" rgba="1 .45 .05 1"/></body>
      </worldbody>
    </mujoco>"""
    return xml, files


class MazeEnv(gym.Env):
    """
    Find the goal in a first-person maze as often as possible in 90 seconds (1,350 steps).

    Each visit gives 10 points and puts the agent somewhere else. The goal moves between episodes only.
    The eight actions are forward, backward, left, right, look left, look right, and forward with either look.

    :param split: ``train`` has one look, ``domain_randomization`` 16 including it, and ``test`` 36 others
    :param layout: Seed of the map and of the choice of seen themes. The paper averages over ten layouts.
    :param image_size: Side of the RGB observation
    :param render_mode: ``rgb_array`` or None
    :param size: Side of the map in cells, with its outer walls. It is odd, from 7 to 31.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": _STEPS_PER_SECOND}  # noqa: RUF012
    position: np.ndarray
    heading: float

    def __init__(
        self, split: str = "train", layout: int = 0, image_size: int = 64, render_mode: str | None = None, size: int = 11
    ) -> None:
        check_choice("split", split, SPLITS)
        size = as_count("size", size)
        if size % 2 == 0 or not _MIN_SIZE <= size <= _MAX_SIZE:
            raise ValueError(f"`size` must be an odd number of cells from {_MIN_SIZE} to {_MAX_SIZE}, but it is {size}.")
        load_dm_control(MUJOCO)
        import labmaze
        from dm_control import mujoco

        self.split = split
        self.render_mode = render_mode
        seed = as_count("layout", layout, minimum=0) + 1
        maze = labmaze.RandomMaze(size, size, max_rooms=4, room_min_size=3, room_max_size=5, random_seed=seed)
        self.walls = np.array(maze.entity_layer) == "*"
        self._cells = np.argwhere(~self.walls) + 0.5
        rng = np.random.default_rng(seed)
        self._themes = {surface: rng.permutation(10)[_THEMES[split]] for surface in ("floor", "wall")}

        self._physics: Any = mujoco.Physics.from_xml_string(*_build_model(self.walls))
        self._camera = PixelRenderer(self._physics, 0, image_size, fast=True)
        self.observation_space = spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        self.action_space = spaces.Discrete(len(_ACTIONS))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        rng = np.random.default_rng(self.np_random.integers(2**63))
        self.look = {surface: int(rng.choice(themes)) for surface, themes in self._themes.items()}
        model = self._physics.model.ptr
        model.geom_matid[0] = model.material(f"floor{self.look['floor']}").id
        model.geom_matid[1:] = model.material(f"wall{self.look['wall']}").id
        self._steps = 0
        self.goal = self.np_random.choice(self._cells)
        self._respawn()
        return self._observe(), {}

    def step(self, action: np.ndarray | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        forward, left, turn = _ACTIONS[int(action)]
        self.heading += _TURN * turn
        cos, sin = np.cos(self.heading), np.sin(self.heading)
        # One axis at a time, so that the agent slides along walls.
        for move in np.diag([forward * cos - left * sin, forward * sin + left * cos]):
            target = self.position + _SPEED * move
            (x0, y0), (x1, y1) = (target - _BODY).astype(int), (target + _BODY).astype(int)
            if not self.walls[x0 : x1 + 1, y0 : y1 + 1].any():
                self.position = target
        found = bool(np.linalg.norm(self.position - self.goal) < _REACH)
        if found:
            self._respawn()
        self._steps += 1
        return self._observe(), 10.0 * found, False, self._steps >= _TIME_LIMIT, {}

    def render(self) -> Any:
        return self._observe() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._physics.free()

    def _respawn(self) -> None:
        """Over two cells from the goal, or as far as a small map allows."""
        distances = np.linalg.norm(self._cells - self.goal, axis=1)
        self.position = self.np_random.choice(self._cells[(distances > 2) | (distances == distances.max())])
        self.heading = self.np_random.uniform(0, 2 * np.pi)

    def _observe(self) -> np.ndarray:
        data = self._physics.data
        data.mocap_pos[:, :2] = self.position, self.goal
        data.mocap_quat[0] = np.cos(self.heading / 2), 0, 0, np.sin(self.heading / 2)
        self._physics.forward()
        return self._camera.render()
