"""The DMControl Generalization Benchmark (Hansen and Wang 2021) on unmodified dm_control."""

import os
from collections import deque
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_visgen.checks import as_count, check_choice
from sb3_visgen.envs.backgrounds import Backgrounds
from sb3_visgen.envs.mujoco import dmc_looks
from sb3_visgen.envs.mujoco.camera import PixelRenderer, load_dm_control
from sb3_visgen.envs.requirements import DMC

SPLITS: tuple[str, ...] = ("train", "color_easy", "color_hard", "video_easy", "video_hard")
# Those of its successor, DMC-GB2
SPLITS += tuple(f"{kind}_{level}" for kind in ("color_video", "rotate", "shift", "rotate_shift") for level in ("easy", "hard"))
# Listed here so that ids can be registered without importing the suite.
TASKS = {
    "acrobot": ("swingup", "swingup_sparse"),
    "ball_in_cup": ("catch",),
    "cartpole": ("balance", "balance_sparse", "swingup", "swingup_sparse", "two_poles", "three_poles"),
    "cheetah": ("run",),
    "dog": ("stand", "walk", "trot", "run", "fetch"),
    "finger": ("spin", "turn_easy", "turn_hard"),
    "fish": ("upright", "swim"),
    "hopper": ("stand", "hop"),
    "humanoid": ("stand", "walk", "run", "run_pure_state"),
    "humanoid_CMU": ("stand", "walk", "run"),
    "lqr": ("lqr_2_1", "lqr_6_2"),
    "manipulator": ("bring_ball", "bring_peg", "insert_ball", "insert_peg"),
    "pendulum": ("swingup",),
    "point_mass": ("easy", "hard"),
    "quadruped": ("walk", "run", "escape", "fetch"),
    "reacher": ("easy", "hard"),
    "stacker": ("stack_2", "stack_4"),
    "swimmer": ("swimmer6", "swimmer15"),
    "walker": ("stand", "walk", "run"),
}
_ACTION_REPEAT = {"cartpole": 8, "finger": 2}
_EPISODE_FRAMES = 1000


class DMCEnv(gym.Env):
    """
    A suite task from stacked RGB frames, channels first, with actions in [-1, 1].

    ``info["state"]`` holds the task's own observation as a vector. ``data_source`` says where the looks come from.

    :param domain: The suite's domain, such as ``walker``
    :param task: The domain's task, such as ``walk``
    :param split: ``train``, or ``color``, ``video``, ``color_video``, ``rotate``, ``shift`` or ``rotate_shift`` followed by
        ``_easy`` or ``_hard``
    :param action_repeat: Control steps per action, whose rewards are summed. By default 8 for cartpole, 2 for finger, else 4.
    :param frame_stack: Frames per observation
    :param image_size: Side of a frame
    :param camera_id: The model's camera
    :param fast_render: Small shadow maps and, from 64 pixels up, no multisampling
    :param data_dir: Your copy of the benchmark's data. By default colours are generated and backgrounds are photos.
    :param backgrounds: A folder of videos or photos for the video splits, in place of either
    :param from_pixels: False observes the state vector, and renders only when asked
    :param render_mode: ``rgb_array`` or None
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(
        self,
        domain: str,
        task: str,
        split: str = "train",
        action_repeat: int | None = None,
        frame_stack: int = 3,
        image_size: int = 84,
        camera_id: int = 0,
        fast_render: bool = False,
        data_dir: str | os.PathLike | None = None,
        backgrounds: str | os.PathLike | None = None,
        from_pixels: bool = True,
        render_mode: str | None = None,
    ) -> None:
        check_choice("domain", domain, TASKS)
        check_choice(f"{domain} task", task, TASKS[domain])
        check_choice("split", split, SPLITS)
        self.split = split
        self.render_mode = render_mode
        if action_repeat is None:
            action_repeat = _ACTION_REPEAT.get(domain, 4)
        self.action_repeat = as_count("action_repeat", action_repeat)
        self._n_stack = as_count("frame_stack", frame_stack)
        self._frames: deque[np.ndarray] = deque(maxlen=frame_stack)
        self._size = image_size
        self._from_pixels = from_pixels
        load_dm_control(DMC)
        self._load_looks(data_dir, backgrounds)

        from dm_control import suite
        from shimmy.dm_control_compatibility import DmControlCompatibilityV0

        # The seed is for lqr, which draws its model when it loads.
        self._env: Any = DmControlCompatibilityV0(suite.load(domain, task, task_kwargs={"random": 0}))
        self._camera = PixelRenderer(self._env.physics, camera_id, image_size, fast_render)
        self._domain = domain
        green: tuple[str, ...] = ()
        if self._backgrounds is not None:
            green = ("skybox", "grid") if split.endswith("hard") else ("skybox",)
        self._painter = dmc_looks.Painter(self._env.physics, self._camera, green) if self._colors else None
        dmc_looks.paint_green(self._camera, green)
        self._clip_index = 0
        self._clip: Iterator[np.ndarray] | None = None

        low, high = self._env.action_space.low, self._env.action_space.high
        self._action_offset = (high + low) / 2
        self._action_scale = np.where(high < 1e6, (high - low) / 2, 1.0)  # lqr's actions are unbounded.
        self.action_space = spaces.Box(-1.0, 1.0, low.shape, np.float32)
        if from_pixels:
            self.observation_space = spaces.Box(0, 255, (3 * frame_stack, image_size, image_size), np.uint8)
        else:
            self.observation_space = spaces.Box(-np.inf, np.inf, (spaces.flatdim(self._env.observation_space),), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        task_seed, look_seed = self.np_random.integers(2**32, size=2).tolist()
        rng = np.random.default_rng(look_seed)
        if self._painter is not None:
            self._painter.paint(self._colors[rng.integers(len(self._colors))])
        if self._backgrounds is not None:
            self._clip_index = (self._clip_index if seed is None else seed) + 1
            self._clip = self._backgrounds.play(self._clip_index, self._size, self._size, rng)
        self._camera.turn = dmc_looks.draw_turn(self._domain, self.split, rng)
        self._n_frames = 0
        self._frames.clear()
        return self._observe(self._env.reset(seed=task_seed)[0])

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        control = self._action_offset + self._action_scale * np.clip(action, -1.0, 1.0)
        total = 0.0
        for _ in range(self.action_repeat):
            state, reward, terminated, truncated, _ = self._env.step(control)
            total += float(reward)
            self._n_frames += 1
            truncated = truncated or self._n_frames >= _EPISODE_FRAMES
            if terminated or truncated:
                break
        observation, info = self._observe(state)
        return observation, total, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        return self._frames[-1].transpose(1, 2, 0).copy() if self._from_pixels else self._draw()

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = self._clip = None

    def _load_looks(self, data_dir: str | os.PathLike | None, backgrounds: str | os.PathLike | None) -> None:
        self._colors: list[dmc_looks.ColorSet] = []
        self._backgrounds: Backgrounds | None = None
        for folder in (data_dir, backgrounds):
            if folder is not None and not os.path.isdir(os.path.expanduser(folder)):
                raise FileNotFoundError(f"{folder} is not a folder.")
        *kinds, level = self.split.split("_")
        sources = []
        if "color" in kinds:
            path = None if data_dir is None else dmc_looks.official_path(data_dir, f"color_{level}.pt")
            self._colors = dmc_looks.generate_colors(f"color_{level}") if path is None else dmc_looks.read_colors(path)
            sources.append("generated colours" if path is None else f"DMC-GB data ({len(self._colors)} colour sets)")
        if "video" in kinds:
            source = "default photos" if backgrounds is None else f"folder {os.path.basename(os.path.abspath(backgrounds))}"
            if backgrounds is None and data_dir is not None:
                source, backgrounds = "DMC-GB data", dmc_looks.official_path(data_dir, f"video_{level}")
            self._backgrounds = Backgrounds(backgrounds)
            sources.append(f"{source} ({len(self._backgrounds)} clips)")
        self.data_source = ", ".join(sources) or "default scene"

    def _draw(self) -> np.ndarray:
        frame = self._camera.render()
        return frame if self._clip is None else dmc_looks.replace_green(frame, next(self._clip))

    def _observe(self, state: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, Any]]:
        vector = np.concatenate([np.ravel(value) for value in state.values()], dtype=np.float32)
        if not self._from_pixels:
            return vector, {"state": vector.copy()}
        n_copies = 1 if self._frames else self._n_stack  # An episode's first frame fills the stack.
        self._frames.extend([self._draw().transpose(2, 0, 1)] * n_copies)
        return np.concatenate(self._frames), {"state": vector}
