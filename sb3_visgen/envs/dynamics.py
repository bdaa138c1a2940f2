"""State-based tasks whose unseen split changes the physics (Appendix J of the Network Randomization paper)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from sb3_visgen.checks import check_choice
from sb3_visgen.envs.mujoco.camera import prepare_opengl
from sb3_visgen.envs.requirements import HOPPER

SPLITS = ("train", "test")

_UNSEEN_CARTPOLE = {
    "force_mag": [(1.0, 5.0), (15.0, 20.0)],
    "length": [(0.05, 0.25), (0.75, 1.0)],
    "masspole": [(0.01, 0.05), (0.5, 1.0)],
}
_HOPPER_MASSES = {"train": (1.0, 2.0, 3.0, 4.0, 5.0), "test": (6.0, 7.0, 8.0)}


class CartPoleDynamicsEnv(CartPoleEnv):
    """
    Gymnasium's CartPole. Each ``test`` episode draws the force, and the pole's length and mass, far from the defaults.

    :param split: ``train`` or ``test``
    :param render_mode: ``human``, ``rgb_array`` or None
    """

    def __init__(self, split: str = "train", render_mode: str | None = None) -> None:
        check_choice("split", split, SPLITS)
        super().__init__(render_mode=render_mode)
        self.split = split

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        result = super().reset(seed=seed, options=options)
        if self.split == "test":
            for name, ranges in _UNSEEN_CARTPOLE.items():
                widths = np.ptp(ranges, axis=1)
                setattr(self, name, self.np_random.uniform(*self.np_random.choice(ranges, p=widths / widths.sum())))
            self.total_mass = self.masspole + self.masscart
            self.polemass_length = self.masspole * self.length
        return result


class HopperDynamicsEnv(gym.Env):
    """
    Gymnasium's Hopper-v5. Each episode draws the torso's mass: 1 to 5 kg in ``train``, and 6 to 8 kg in ``test``.

    :param split: ``train`` or ``test``
    :param render_mode: ``rgb_array`` or None
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 125}  # noqa: RUF012

    def __init__(self, split: str = "train", render_mode: str | None = None) -> None:
        check_choice("split", split, SPLITS)
        HOPPER.require()
        if render_mode is not None:
            prepare_opengl()
        from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

        self.split = split
        self.render_mode = render_mode
        self._env = HopperEnv(render_mode=render_mode)
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        import mujoco

        super().reset(seed=seed)
        self._env.model.body("torso").mass = self.np_random.choice(_HOPPER_MASSES[self.split])
        mujoco.mj_setConst(self._env.model, self._env.data)
        return self._env.reset(seed=int(self.np_random.integers(2**32)), options=options)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        return self._env.step(action)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()
