"""The two CoinRun experiments of the Network Randomization paper (Appendices E and F), on Procgen's CoinRun."""

from collections.abc import Sequence
from typing import Any

from gymnasium import spaces

from sb3_visgen.checks import as_count, check_choice
from sb3_visgen.envs.procgen.env import N_ACTIONS, ProcgenEnv
from sb3_visgen.envs.procgen.pools import Pool
from sb3_visgen.envs.procgen.themed import Theme, ThemedPool

SMALL_SPLITS = ("train", "test")
LARGE_SPLITS = ("train", "test", "test_themes")


def _files(folder: str, names: str) -> list[str]:
    return [f"{folder}_backgrounds/{name}.png" for name in names.split()]


# Those of the paper's backgrounds that Procgen ships.
_AIR = _files("platform", "airadventurelevel1 airadventurelevel2 airadventurelevel3 airadventurelevel4")
_SPACE = _files("space", "Background-1 Background-2 Background-3 Background-4 deep_sky_01 deep_space_01")
_SPACE += _files("space", "milky_way_01 space_nebula_01 spacegen_01")
_SMALL_SEEN = _files("platform", "blue_desert")
_SMALL_UNSEEN = _files("platform", "colored_desert colored_grass") + _SPACE + _AIR
_LARGE_SEEN = _files("platform", "blue_desert blue_grass blue_land blue_shroom colored_desert colored_grass colored_land")
_LARGE_UNSEEN = _SPACE + _files("space", "eye_nebula_01 ez_space_lite_01 meyespace_v1_01") + _AIR


def _theme(backgrounds: list[str]) -> Theme:
    # Procgen keeps the backgrounds of all its games in memory. A small tile stands in for those of other games.
    tile = ["kenney/Tiles/boxCrate.png"]
    return {"*_backgrounds*/**/*.png": backgrounds, "topdown_backgrounds/**/*.png": tile, "water_backgrounds/**/*.png": tile}


def _grounds_and_players(grounds: str, players: str) -> Theme:
    theme = {}
    for part in ("Mid", "Center"):
        theme[f"kenney/Ground/*/*{part}.png"] = [f"kenney/Ground/{name}/{name.lower()}{part}.png" for name in grounds.split()]
    folder = "kenney/Players/128x256"
    for pose in ("stand", "jump", "walk1", "walk2"):
        theme[f"{folder}/*/*_{pose}.png"] = [f"{folder}/{name}/alien{name}_{pose}.png" for name in players.split()]
    return theme


class _ThemedCoinRun(ProcgenEnv):
    def __init__(self, split: str, levels: range, themes: list[Theme], paint_vel_info: bool, render_mode: str | None) -> None:
        # Only the hard mode varies its art.
        super().__init__("coinrun", distribution_mode="hard", paint_vel_info=paint_vel_info, render_mode=render_mode)
        self.split = split
        self._options.update(start_level=levels.start, num_levels=len(levels))
        self._themes = themes
        self._actions, self._repeat = tuple(range(N_ACTIONS)), 1

    def _make_pool(self) -> Pool:
        return ThemedPool(self._game, self._mode, self._themes, self._options, self._actions, self._repeat)

    def _pool_key(self) -> tuple[Any, ...]:
        return *super()._pool_key(), self._actions, self._repeat


class CoinRunSmallEnv(_ThemedCoinRun):
    """
    One CoinRun level, with one background in ``train`` and 15 others in ``test``.

    :param split: ``train`` or ``test``
    :param level: The level. Policies that ignore the picture fail the default one.
    :param paint_vel_info: Draw the agent's velocity in two boxes at the top left
    :param render_mode: ``rgb_array`` or None
    :param actions: Offer only these of Procgen's actions, such as 4 (nothing), 7 (right) and 8 (right and jump)
    :param action_repeat: Frames per action
    """

    def __init__(
        self,
        split: str = "train",
        level: int = 21,
        paint_vel_info: bool = True,
        render_mode: str | None = None,
        actions: Sequence[int] | None = None,
        action_repeat: int = 1,
    ) -> None:
        check_choice("split", split, SMALL_SPLITS)
        as_count("level", level, minimum=0)
        themes = [_theme([background]) for background in (_SMALL_SEEN if split == "train" else _SMALL_UNSEEN)]
        super().__init__(split, range(level, level + 1), themes, paint_vel_info, render_mode)
        if actions is not None:
            if not isinstance(actions, Sequence) or not actions or any(action not in self._actions for action in actions):
                raise ValueError(f"`actions` must be a list of numbers from 0 to {N_ACTIONS - 1}, got {actions!r}.")
            self._actions = tuple(actions)
            self.action_space = spaces.Discrete(len(actions))
        self._repeat = as_count("action_repeat", action_repeat)


class CoinRunLargeEnv(_ThemedCoinRun):
    """
    CoinRun with half the backgrounds, grounds and players held out.

    :param split: ``train`` is 500 levels with the seen themes, ``test`` 1,000 other levels with the unseen themes,
        and ``test_themes`` the training levels with the unseen themes, on which the paper trains its oracle
    :param paint_vel_info: Draw the agent's velocity in two boxes at the top left
    :param render_mode: ``rgb_array`` or None
    """

    def __init__(self, split: str = "train", paint_vel_info: bool = True, render_mode: str | None = None) -> None:
        check_choice("split", split, LARGE_SPLITS)
        seen = _theme(_LARGE_SEEN) | _grounds_and_players("Dirt Grass Planet", "Beige Blue")
        unseen = _theme(_LARGE_UNSEEN) | _grounds_and_players("Sand Snow Stone", "Green Pink Yellow")
        levels = range(500, 1500) if split == "test" else range(500)
        super().__init__(split, levels, [seen if split == "train" else unseen], paint_vel_info, render_mode)
