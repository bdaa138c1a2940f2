"""The table as which a spec prints."""

from collections.abc import Mapping

from gymnasium import spaces

from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.kinds import COLOR
from sb3_visgen.observations.normalization import Standardization

_HEADER = ["entry", "kind", "shape", "axes", "frames", "range", "standardised"]
_COLOR_FRAMES = {1: "grey", 3: "RGB", 4: "RGB-D"}
_NOTHING = "-"


def summarize(
    entries: Mapping[str, spaces.Space], images: Mapping[str, ImageSpec], standardized: Mapping[str, Standardization]
) -> str:
    """One row for each entry."""
    rows = [_HEADER]
    for key, entry in entries.items():
        if key in images:
            image = images[key]
            row = [str(key), image.kind, str(entry.shape), _axes(image), _frames(image), _image_range(image)]
        else:
            row = [str(key), "vector", str(entry.shape), _NOTHING, _NOTHING, _bounds(entry)]
        row.append(f"yes, clipped at {standardized[key].clip:g}" if key in standardized else "no")
        rows.append(row)
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _axes(image: ImageSpec) -> str:
    n_axes = len(image.space.shape)
    if n_axes == 2:
        return "HW"
    axes = "CHW" if image.channels_first else "HWC"
    return f"T{axes}" if n_axes == 4 else axes


def _frames(image: ImageSpec) -> str:
    frame = f"{image.frame_channels}-channel"
    if image.kind == COLOR:
        frame = _COLOR_FRAMES.get(image.frame_channels, frame)
    is_guess = image.frames_are_guessed and image.channels > 1
    return f"{image.n_frames} {frame}" + (" (guessed)" if is_guess else "")


def _image_range(image: ImageSpec) -> str:
    if image.kind != COLOR:
        return _bounds(image.space)
    if (ends := image.black_and_white()) is None:
        return "unknown"
    return f"{ends[0]:g} to {ends[1]:g}"


def _bounds(entry: spaces.Space) -> str:
    if not isinstance(entry, spaces.Box) or not entry.low.size:
        return _NOTHING
    return f"{float(entry.low.min()):g} to {float(entry.high.max()):g}"
