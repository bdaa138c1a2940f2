"""``VisGen/Lift-v0`` in short episodes with hand-space actions, the looks of a real lab, and a script that solves it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageFilter

import sb3_visgen  # noqa: F401

# Whether there are new objects, the camera's error in centimetres and in degrees alike, and the blur's sigma in pixels
LIFT_LOOKS = {
    "train": (False, 0, 0.0),
    "test": (False, 0, 0.0),
    "block": (False, 0, 0.0),
    "objects": (True, 0, 0.0),
    "camera": (False, 5, 0.0),
    "blur": (False, 0, 1.5),
    "lab": (True, 5, 1.0),
}
# The env's own split for a look that has other colours
_SPLITS = {"test": "test", "block": "domain_randomization"}
_HAND = "jaco_arm/jaco_hand/pinchsite"
_REPEAT, _MAX_STEPS = 4, 30
_STRIDE = 0.03  # Metres that an action of 1 moves the hand


def _direction(rng: np.random.Generator) -> np.ndarray:
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


class ShortLift(gym.Wrapper):
    """
    Lift the block by 4 cm within 30 steps, for a return of 1. A step is four of the env's own.

    An action moves the hand along x, y and z, and closes the fingers. The proprioception is the hand's place in
    decimetres and the three fingers' angles. A seed gives the same start under every look.
    """

    def __init__(self, split: str = "train") -> None:
        self._has_objects, self._camera_error, self._sigma = LIFT_LOOKS[split]
        super().__init__(gym.make("VisGen/Lift-v0", split=_SPLITS.get(split, "train"), image_size=64))
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (64, 64, 3), np.uint8), proprioception=spaces.Box(-np.inf, np.inf, (6,), np.float32)
        )
        self._lift: Any = self.unwrapped
        if split == "block":
            self._lift.looks = [("white", "dimgray", block) for block in ("blue", "green", "yellow", "cyan")]
        self._model, self._data = self._lift.physics.model.ptr, self._lift.physics.data.ptr
        self._camera = self._model.camera("front_close")
        self._aim = self._camera.pos.copy(), self._camera.quat.copy()
        self._objects: list[tuple[Any, ...]] = []
        self._lift._camera._camera._scene_callback = self._draw_objects
        # The env drops the block and waits for it to settle, which takes longer than an episode here.
        placer = self._lift._env.task._prop_placer
        placer._position, placer._settle_physics = self._block_place, False
        placer._quaternion = np.cos(np.pi / 6), 0, 0, np.sin(np.pi / 6)  # The hand cannot turn, and grips this best.

    def reset(self, **kwargs: Any) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        _, info = self.env.reset(**kwargs)
        self._steps, self._upright = 0, self._data.site(_HAND).xmat.reshape(3, 3).copy()
        for_camera, for_objects = map(np.random.default_rng, self.np_random.integers(2**63, size=2))
        self._move_camera(for_camera)
        self._objects = self._choose_objects(for_objects) if self._has_objects else []
        return self._observe(), info

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        action, simulation = np.clip(action, -1, 1), self._lift._env
        velocity = action[:3] * _STRIDE / (_REPEAT * simulation.control_timestep())
        for _ in range(_REPEAT):
            simulation.step(self._lift._action_scale * np.r_[self._joint_action(velocity), [action[3]] * 3])
        self._steps += 1
        lifted = bool(self._lift.block_position[2] > 0.065)
        return self._observe(), float(lifted), lifted, not lifted and self._steps >= _MAX_STEPS, {"is_success": lifted}

    @staticmethod
    def _block_place(random_state: np.random.RandomState, **kwargs: Any) -> np.ndarray:
        return np.r_[random_state.uniform(-0.1, 0.1, 2), 0.025]

    def _joint_action(self, velocity: np.ndarray) -> np.ndarray:
        """Inverse kinematics that keeps the hand turned as it started."""
        import mujoco

        hand, jacobian = self._data.site(_HAND), np.zeros((6, self._model.nv))
        mujoco.mj_jacSite(self._model, self._data, jacobian[:3], jacobian[3:], hand.id)
        error = self._upright @ hand.xmat.reshape(3, 3).T
        spin = (error - error.T)[[2, 0, 1], [1, 2, 0]]
        joints = np.linalg.lstsq(jacobian[:, :6], np.r_[velocity, spin], rcond=1e-2)[0] / self._lift._action_scale[:6]
        return joints / max(np.abs(joints).max(), 1)

    def _move_camera(self, rng: np.random.Generator) -> None:
        import mujoco

        position, self._camera.quat = self._aim
        self._camera.pos = position + self._camera_error / 100 * _direction(rng)
        mujoco.mju_quatIntegrate(self._camera.quat, _direction(rng), np.radians(self._camera_error))
        mujoco.mj_camlight(self._model, self._data)

    def _choose_objects(self, rng: np.random.Generator) -> list[tuple[Any, ...]]:
        """Two or three balls, cans or boxes of about the block's size, in any hue but red, and clear of each other."""
        from matplotlib.colors import hsv_to_rgb
        from mujoco import mjtGeom

        objects, taken, count = [], [self._lift.block_position[:2]], rng.integers(2, 4)
        while len(objects) < count:
            place, size = rng.uniform((-0.2, -0.15), (0.2, 0.2)), rng.uniform(0.02, 0.035)
            if np.linalg.norm(taken - place, axis=1).min() > 0.09:
                shape = rng.choice([int(mjtGeom.mjGEOM_SPHERE), int(mjtGeom.mjGEOM_CYLINDER), int(mjtGeom.mjGEOM_BOX)])
                color = np.float32([*hsv_to_rgb(rng.uniform((0.12, 0.6, 0.5), (0.8, 1, 1))), 1])
                objects.append((shape, np.full(3, size), np.r_[place, size], np.eye(3).ravel(), color))
                taken.append(place)
        return objects

    def _draw_objects(self, physics: Any, scene: Any) -> None:
        """They are in the drawn scene alone, so nothing touches them."""
        import mujoco

        for description in self._objects:
            scene.ngeom += 1
            geom = scene.geoms[scene.ngeom - 1]
            mujoco.mjv_initGeom(geom, *description)
            geom.category = mujoco.mjtCatBit.mjCAT_STATIC  # A decoration would cast no shadow.

    def _observe(self) -> dict[str, np.ndarray]:
        image = np.array(Image.fromarray(self._lift._camera.render()).filter(ImageFilter.GaussianBlur(self._sigma)))
        return {"image": image, "proprioception": np.float32([*10 * self._data.site(_HAND).xpos, *self._data.qpos[6:9]])}


def grasp_the_block(env: gym.Env, info: dict[str, Any]) -> np.ndarray:
    """Come down a funnel over the block, close the fingers at its foot, and rise once they hold it."""
    lift: Any = env.unwrapped
    data = lift.physics.data.ptr
    offset = lift.block_position - data.site(_HAND).xpos - (0, 0, 0.013)
    aside, closed = np.linalg.norm(offset[:2]), data.qpos[6:9].mean()
    if aside < 0.035 and abs(offset[2]) < 0.035 and 0.7 < closed < 1.25:
        return np.array([0, 0, 1, 1])
    grip = 1 if aside < 0.025 and abs(offset[2]) < 0.02 else -1
    offset[2] += np.clip(3 * (aside - 0.02), 0, 0.09)
    return np.r_[np.clip(0.7 * offset / _STRIDE, -1, 1), grip]
