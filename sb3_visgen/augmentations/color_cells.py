"""Sort colours into the cells of a coarse grid, and tell shadows from things. Frames are in [0, 1], channels first."""

import torch as th

# The steps of each channel
_N_STEPS = 8
# A shadow leaves a share of the light within these limits, and changes the colour otherwise by less than the last.
_DARKEST, _LIGHTEST, _SAME_HUE = 0.45, 0.93, 0.05


def n_cells(n_colors: int) -> int:
    return _N_STEPS**n_colors


def cells_of(frames: th.Tensor) -> th.Tensor:
    """The number of each pixel's cell, with one channel."""
    steps = (frames * _N_STEPS).long().clamp(0, _N_STEPS - 1)
    return (steps * _N_STEPS ** th.arange(frames.shape[-3], device=frames.device)[:, None, None]).sum(-3, keepdim=True)


def cell_centres(n_colors: int) -> th.Tensor:
    """As (cells, colours)."""
    return (th.arange(n_cells(n_colors))[:, None] // _N_STEPS ** th.arange(n_colors) % _N_STEPS + 0.5) / _N_STEPS


def shade(frames: th.Tensor, usual: th.Tensor) -> th.Tensor:
    """The share of the light that is left where a shadow lies on the usual picture, and 0 elsewhere."""
    share = frames.sum(-3, keepdim=True) / usual.sum(-3, keepdim=True).clamp(min=0.1)
    has_same_hue = (frames - share * usual).abs().amax(-3, keepdim=True) < _SAME_HUE
    return share * (has_same_hue & (share > _DARKEST) & (share < _LIGHTEST))
