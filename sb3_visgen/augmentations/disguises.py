"""Changes after which a colour no longer tells what a thing is. A front end that meets them learns to go by shape."""

from typing import NamedTuple

import torch as th

from sb3_visgen.augmentations.background import Background, Replacement
from sb3_visgen.augmentations.base import Augmentation, per_sample

# So many colours of a frame are chosen, on a grid of about so many pixels a side, and this share of them is replaced.
_N_CHOSEN, _GRID_SIDE, _REPLACED_SHARE = 6, 32, 0.6
# How sharply a pixel follows the nearest of them
_SHARPNESS = 20.0
_CAMOUFLAGED_SHARE = 0.3


def _vivid(draws: th.Tensor) -> th.Tensor:
    """Colours with half of their channels full or empty, as those of paints and of simulated things often are."""
    return (2 * draws - 0.5).clamp(0, 1)


def _color_at(pixels: th.Tensor, index: th.Tensor) -> th.Tensor:
    """Of (batch, pixels, colours), one pixel of each sample, as (batch, 1, colours)."""
    return pixels.gather(1, index.view(-1, 1, 1).expand(-1, 1, pixels.shape[2]))


class Paints(NamedTuple):
    """Some colours of each sample and what is added to them, both as (batch, 1, chosen, colours)."""

    colors: th.Tensor
    changes: th.Tensor


class Repaint(Augmentation):
    """
    Replace some of a sample's most distinct colours by any others, however little of the frame they cover.

    :param strength: The share of the way to the new colours
    """

    n_draws = 1 + 4 * _N_CHOSEN

    def __init__(self, strength: float = 1.0) -> None:
        super().__init__()
        self.strength = strength

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Paints:
        step = max(min(x.shape[3:]) // _GRID_SIDE, 1)
        pixels = x[:, -1, :, ::step, ::step].flatten(2).mT.float()
        chosen = [_color_at(pixels, (draws[:, 0] * pixels.shape[1]).long())]
        distances = th.full_like(pixels[..., 0], th.inf)
        while len(chosen) < _N_CHOSEN:
            distances = th.minimum(distances, (pixels - chosen[-1]).square().sum(2))
            chosen.append(_color_at(pixels, distances.argmax(1)))
        colors = th.stack(chosen, dim=2)
        lots, new = draws[:, 1:].reshape(-1, 1, _N_CHOSEN, 4).split([1, 3], dim=3)
        is_replaced, new = self._choose(lots, new[..., : x.shape[2]])
        return Paints(colors, self.strength * is_replaced * (new - colors))

    def _choose(self, lots: th.Tensor, draws: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Whether each colour is replaced, and by which."""
        return lots < _REPLACED_SHARE, draws

    def transform(self, x: th.Tensor, paints: Paints) -> th.Tensor:
        pixels = x.flatten(3).float()
        # The negative squared distance to each chosen colour, but for a term that they all share
        nearness = 2 * paints.colors @ pixels - paints.colors.square().sum(3, keepdim=True)
        return (pixels + paints.changes.mT @ (_SHARPNESS * nearness).softmax(2)).view_as(x).clamp(0, 1)


class RepaintOne(Repaint):
    """Replace just one of them. A front end that has met only changes of many colours takes such a thing for clutter."""

    def _choose(self, lots: th.Tensor, draws: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return lots == lots.amin(2, keepdim=True), _vivid(draws)


class Dye(Augmentation):
    """
    Give red, green and blue things any new colours, with the shading that they had. Black, grey and white stay.

    :param strength: The share of the way to the new colours
    """

    n_draws = 9

    def __init__(self, strength: float = 1.0) -> None:
        super().__init__()
        self.strength = strength

    def transform(self, x: th.Tensor, draws: th.Tensor) -> th.Tensor:
        return th.lerp(x, dyed(x, draws), self.strength)


def dyed(x: th.Tensor, draws: th.Tensor) -> th.Tensor:
    """Frames after a :class:`Dye` of full strength."""
    n_colors = x.shape[2]
    new = _vivid(draws.reshape(-1, 1, 3, 3)[..., :n_colors, :n_colors])
    changes = (new - th.eye(n_colors, device=x.device)).to(x.dtype)
    beyond_grey = x - x.amin(2, keepdim=True)
    return (x + (changes @ beyond_grey.flatten(3)).view_as(x)).clamp(0, 1)


class Camouflage(Background):
    """A background whose texture, in some samples, has the colour of a random pixel of the frame."""

    n_draws = Background.n_draws + 2

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Replacement:
        replacement = super().parameters_from(draws[:, 2:], x)
        pixels = x[:, -1].flatten(2).mT
        color = _color_at(pixels, (draws[:, 1] * pixels.shape[1]).long())[..., None, None]
        texture = replacement.texture
        pattern = texture.mean(2, keepdim=True) - texture.mean((1, 2, 3, 4), keepdim=True)
        return replacement._replace(texture=th.where(per_sample(draws[:, 0] < _CAMOUFLAGED_SHARE), color + pattern, texture))
