"""How the DMControl Generalization Benchmark changes a scene: its colour sets, its green screen and its camera."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sb3_visgen.envs.colors import jitter, to_uint8
from sb3_visgen.envs.mujoco.camera import PixelRenderer

_GREEN = to_uint8((0.2, 0.8, 0.2))
_N_COLOR_SETS = _N_POSES = 100
# The largest pan, and the lowest and highest tilt, of `shift_hard` in degrees. Other domains take walker's.
_SHIFT_LIMITS = {"walker": (10, -10, 10), "cartpole": (8, -10, 10), "finger": (6, -6, 12), "ball_in_cup": (6, -6, 12)}
_MAX_COLOR_FILE_BYTES = 10_000_000


class ColorSet(NamedTuple):
    """RGB colours in [0, 1], under the keys of the benchmark's files."""

    self_rgb: np.ndarray
    grid_rgb1: np.ndarray
    grid_rgb2: np.ndarray
    skybox_rgb: np.ndarray


def generate_colors(split: str) -> list[ColorSet]:
    """A fixed list of sets, with the noise that fits the benchmark's."""
    defaults = [(0.7, 0.5, 0.3), (0.1, 0.2, 0.3), (0.4, 0.6, 0.8)]
    draws = jitter([defaults] * _N_COLOR_SETS, split, np.random.default_rng(list(split.encode())))
    return [ColorSet(body, grid, (grid + 0.1).clip(max=1.0), sky) for body, grid, sky in draws]


def official_path(data_dir: str | os.PathLike, name: str) -> Path:
    """Find an entry in the benchmark's data folder, or in a clone of its repository."""
    root = Path(data_dir).expanduser()
    path = (root / "src/env/data" if (root / "src/env/data").is_dir() else root) / name
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist. `data_dir` must hold DMC-GB's data; for other files use `backgrounds`."
        )
    return path


def read_colors(path: Path) -> list[ColorSet]:
    """Read one of the benchmark's pickled colour files, allowing nothing in it but NumPy arrays."""
    import torch as th  # Here, so that registering the environments stays fast

    if path.stat().st_size > _MAX_COLOR_FILE_BYTES:
        raise ValueError(f"{path} is larger than {_MAX_COLOR_FILE_BYTES:,} bytes, so it is no colour file.")
    rebuild_array: Any = np.zeros(0).__reduce__()[0]
    allowed: list[Any] = [(rebuild_array, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    allowed += [np.ndarray, np.dtype, type(np.dtype(np.float64)), type(np.dtype(np.float32))]
    try:
        with th.serialization.safe_globals(allowed):
            entries = th.load(path, weights_only=True)
        colors = np.array([[entry[key] for key in ColorSet._fields] for entry in entries], dtype=float)
        if colors.shape[1:] != (4, 3) or not np.isfinite(colors).all():
            raise ValueError(f"unexpected values of shape {colors.shape}")
    except Exception as error:  # Unpickling raises many types.
        raise ValueError(f"Cannot read {path} as a list of colour sets with keys {', '.join(ColorSet._fields)}.") from error
    return [ColorSet(*row) for row in colors.clip(0.0, 1.0)]


class Painter:
    """Recolours a suite model in place, which is far faster than reloading it. The textures in ``green`` are left alone."""

    def __init__(self, physics: Any, camera: PixelRenderer, green: tuple[str, ...]) -> None:
        self._physics, self._green = physics, green
        self._camera = camera
        # The sky fades from its first colour to black, so its blue channel says how far. Stars have 255.
        self._sky_blue = camera.texture("skybox")[..., 2].copy()
        self._is_dark_tile = (camera.texture("grid")[1:-1, 1:-1, 2] < 90).astype(int)

    def paint(self, colors: ColorSet) -> None:
        self._physics.named.model.mat_rgba["self", :3] = colors.self_rgb
        shades = to_uint8(np.arange(256)[:, None] / (0.8 * 255) * colors.skybox_rgb)
        shades[255] = 255
        if "skybox" not in self._green:
            shades.take(self._sky_blue, axis=0, out=self._camera.texture("skybox"), mode="clip")
            self._camera.upload("skybox")
        if "grid" not in self._green:
            # The outermost pixels are the grid's edge marks, which stay.
            self._camera.texture("grid")[1:-1, 1:-1] = to_uint8([colors.grid_rgb2, colors.grid_rgb1])[self._is_dark_tile]
            self._camera.upload("grid")


def paint_green(camera: PixelRenderer, textures: tuple[str, ...]) -> None:
    for name in textures:
        camera.texture(name)[:] = _GREEN
        camera.upload(name)


def replace_green(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The benchmark's colour key: hue 100° to 185°, saturation from 80 and value from 70 of 255, with no blending."""
    hue, saturation, value = np.asarray(Image.fromarray(frame).convert("HSV")).transpose(2, 0, 1)
    green = (hue >= 100 * 255 / 360) & (hue <= 185 * 255 / 360) & (saturation >= 80) & (value >= 70)
    return np.where(green[..., None], background, frame)


def draw_turn(domain: str, split: str, rng: np.random.Generator) -> np.ndarray | None:
    """One episode's rotation of the camera in its own axes, as in DMC-GB2 (Almuzairee et al. 2024), or None."""
    from scipy.spatial.transform import Rotation  # Here, so that registering the environments stays fast

    is_easy, pan, tilt, roll = split.endswith("easy"), 0.0, 0.0, 0.0
    if "rotate" in split:
        roll = (90 if is_easy else 180) * rng.choice(np.linspace(-1, 1, _N_POSES))
    if "shift" in split:
        side, low, high = np.array(_SHIFT_LIMITS.get(domain, _SHIFT_LIMITS["walker"])) / (1.5 if is_easy else 1)
        corners = np.array([(-side, low), (side, low), (side, high), (-side, high), (-side, low)])
        lengths = np.cumsum([0, *np.abs(np.diff(corners, axis=0)).sum(1)])
        place = lengths[-1] * rng.integers(_N_POSES) / _N_POSES  # On the rectangle's perimeter
        pan, tilt = (np.interp(place, lengths, column) for column in corners.T)
    return Rotation.from_euler("YXZ", [pan, tilt, roll], degrees=True).as_matrix() if pan or tilt or roll else None
