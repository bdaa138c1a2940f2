"""Give a frame the colours of its repair, and keep all of its own detail."""

import torch as th

# The curve is fitted on a grid of about so many pixels a side.
_GRID_SIDE = 32
# Each doubles the steps of the solver. More would magnify the rounding where a frame has few colours.
_N_SQUARINGS = 12
# The variance below which a term counts as flat
_FLAT = 1e-6


def fit_colors(given: th.Tensor, repaired: th.Tensor) -> th.Tensor:
    """
    Change each colour of each frame by the cubic curve and the vignetting that bring it nearest to the repair.

    A painter loses faint things as it gives them new colours. A curve loses none, and is all that another exposure, gamma or
    white balance needs. One that mixed the colours would also fit a new texture, by flattening it and the things before it.
    Both are in [0, 1], as (batch, colours, height, width), and so is the result.
    """
    with th.autocast(given.device.type, enabled=False):  # The solver would magnify the rounding.
        planes, wanted = (x.detach().float().reshape(-1, 1, *given.shape[2:]) for x in (given, repaired))
        terms, grid = _terms(planes), slice(None, None, max(int(min(given.shape[2:])) // _GRID_SIDE, 1))
        weights = _least_squares(*(x[:, :, grid, grid].flatten(2) for x in (terms, wanted - planes)))
        return (given + (weights.transpose(1, 2) @ terms.flatten(2)).reshape(-1, *given.shape[1:])).clamp(0, 1)


def _terms(planes: th.Tensor) -> th.Tensor:
    down, across = (th.linspace(-1, 1, int(side), device=planes.device).square() - 1 / 3 for side in planes.shape[2:])
    x = planes - planes.mean((2, 3), keepdim=True)
    return th.cat([th.ones_like(x), x, x * x, x * x * x, planes * (down[:, None] + across)], dim=1)


def _least_squares(terms: th.Tensor, wanted: th.Tensor) -> th.Tensor:
    """
    The weights with which (batch, terms, pixels) come nearest to (batch, 1, pixels), as (batch, terms, 1).

    ONNX has no solver. So this sums the series 1 + R + R² + ... = 1 / (1 - R), as (1 + R)(1 + R²)(1 + R⁴)...
    """
    n_terms, n_pixels = terms.shape[1:]
    products = terms @ terms.transpose(1, 2) / n_pixels
    same = th.eye(n_terms, device=terms.device)
    # With these, no eigenvalue of the products is above 1, so the series converges.
    scales = (n_terms * ((products * same).sum(2, keepdim=True) + _FLAT)).rsqrt()
    rest = same - scales * products * scales.transpose(1, 2)
    weights = scales * (terms @ wanted.transpose(1, 2)) / n_pixels
    for _ in range(_N_SQUARINGS):
        weights, rest = weights + rest @ weights, rest @ rest
    return scales * weights
