"""Two first-person tasks from other projects, each with walls and floors that the agent does not train on."""

import atexit
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image

# The textures of the wall and the floor in each split. Those of `train` are the task's own.
# Doom's names all have eight letters, so that one can be written over another in the map's file.
DOOM_LOOKS = {
    "train": (b"TANROCK2", b"FLOOR0_5"),
    "marble": (b"MARBGRAY", b"FLOOR4_8"),
    "brick": (b"BIGBRIK1", b"FLOOR7_2"),
    "metal": (b"STARTAN3", b"FLOOR0_3"),
}
ROOM_LOOKS = {
    "train": ("concrete", "floor_tiles_bw"),
    "wood": ("wood_planks", "grass"),
    "brick": ("brick_wall", "asphalt"),
    "marble": ("marble", "water"),
}


class DefendTheCenter(gym.Env):
    """ViZDoom's scenario of that name: turn and shoot. Each action is held for four frames, and seen in 64x64 pixels."""

    observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def __init__(self, split: str = "train") -> None:
        import vizdoom

        self._folder = tempfile.TemporaryDirectory()
        scenario, changed = Path(vizdoom.scenarios_path, "defend_the_center.wad"), Path(self._folder.name, "map.wad")
        content = scenario.read_bytes()
        for seen, wanted in zip(DOOM_LOOKS["train"], DOOM_LOOKS[split], strict=True):
            content = content.replace(seen, wanted)
        changed.write_bytes(content)

        self._game = game = vizdoom.DoomGame()
        game.load_config(str(scenario.with_suffix(".cfg")))
        game.set_doom_scenario_path(str(changed))
        game.set_doom_config_path(str(changed.with_suffix(".ini")))
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_window_visible(False)
        game.init()
        atexit.register(self.close)  # The game writes to the folder as it ends.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.set_seed(int(self.np_random.integers(2**31)))
        self._game.new_episode()
        return self._look(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = self._game.make_action([button == action for button in range(3)], 4)
        dead = self._game.is_player_dead()
        return self._look(), reward, dead, self._game.is_episode_finished() and not dead, {}

    def close(self) -> None:
        self._game.close()
        self._folder.cleanup()

    def _look(self) -> np.ndarray:
        """The game shows nothing once an episode is over, so the last picture stands."""
        if (state := self._game.get_state()) is not None:
            self._picture = np.asarray(Image.fromarray(state.screen_buffer).resize((64, 64), Image.Resampling.BOX))
        return self._picture


def one_room(split: str = "train") -> gym.Env:
    """Miniworld's ``OneRoomS6Fast`` in 48x48 pixels: find the red box, and walk up to it."""
    import pyglet
    import torch._dynamo  # noqa: F401  It imports Triton, which crashes if software OpenGL has started.

    pyglet.options["headless"] = True
    from miniworld.entity import Box
    from miniworld.envs import OneRoomS6Fast

    wall, floor = ROOM_LOOKS[split]

    class Room(OneRoomS6Fast):
        def _gen_world(self) -> None:
            self.add_rect_room(0, self.size, 0, self.size, wall_tex=wall, floor_tex=floor)
            self.box = self.place_entity(Box(color="red"))
            self.place_agent()

    return Room(obs_width=48, obs_height=48, window_width=48, window_height=48)
