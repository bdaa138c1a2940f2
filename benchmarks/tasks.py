"""The tasks on which ``robustify`` is measured: each as a function from a split's name to an environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image

import sb3_visgen  # noqa: F401


class SmallCarRacing(gym.Wrapper):
    """Gymnasium's CarRacing with each action held for four frames, seen as the last two 64x64 pictures."""

    def __init__(self, split: str = "train") -> None:
        super().__init__(gym.make("CarRacing-v3", domain_randomize=split == "domain_randomize", disable_env_checker=True))
        self.observation_space = spaces.Box(0, 255, (6, 64, 64), np.uint8)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)  # Steering, and a pedal that brakes when negative

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        picture, info = self.env.reset(**kwargs)
        self.frame = self._shrink(picture)
        return np.concatenate([self.frame] * 2), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        game: Any = self.unwrapped
        control, total = np.array([action[0], max(action[1], 0), max(-action[1], 0)], np.float32), 0.0
        game._render = lambda mode: game.state  # Drawing is most of the cost, and only the last frame is seen.
        for _ in range(4):
            _, reward, terminated, truncated, info = self.env.step(control)
            total += float(reward)
            if terminated or truncated:
                break
        del game._render
        previous, self.frame = self.frame, self._shrink(game._render("state_pixels"))
        return np.concatenate([previous, self.frame]), total, terminated, truncated, info

    @staticmethod
    def _shrink(picture: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(picture).resize((64, 64), Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def policy_name(space: spaces.Space) -> str:
    return "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy"


def _ours(name: str, split: str = "train", **kwargs: Any) -> gym.Env:
    return gym.make(f"VisGen/{name}-v0", split=split, **kwargs)


TASKS: dict[str, Callable[..., gym.Env]] = {
    "cartpole": partial(_ours, "DMC-cartpole-swingup", fast_render=True),
    "walker": partial(_ours, "DMC-walker-walk", fast_render=True, image_size=64),
    "car": SmallCarRacing,
    "collect": partial(_ours, "Collect"),
    "coinrun": partial(_ours, "CoinRun-Small", level=202, actions=[4, 7, 8], action_repeat=4),
}
