"""DeepMind Lab's wall and floor textures, from labmaze."""

import io
from functools import cache

from PIL import Image

# Appendix G of the Network Randomization paper, as "style colour".
FLOORS = ("1 orange", "1 blue", "2 blue", "2 green", "3 green", "3 blue", "4 blue", "4 orange", "5 blue", "5 orange")
WALLS = ("1 green", "1 red", "2 yellow", "2 blue", "3 orange", "3 gray", "4 green", "4 red", "5 red", "5 yellow")


@cache
def texture_png(surface: str, theme: str) -> bytes:
    """A ``floor`` or ``wall`` texture, shrunk from 1024 to 128 pixels, which software renders several times faster."""
    from labmaze import assets

    style, color = theme.split()
    paths = assets.get_floor_texture_paths if surface == "floor" else assets.get_wall_texture_paths
    png = io.BytesIO()
    with Image.open(paths(f"style_0{style}")[color]) as image:
        image.convert("RGBA").convert("RGB").resize((128, 128), Image.Resampling.BOX).save(png, "png")
    return png.getvalue()
