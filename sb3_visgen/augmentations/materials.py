"""Give the walls, floors and other large surfaces of a scene new materials."""

from typing import NamedTuple

import torch as th

from sb3_visgen.augmentations.base import Augmentation, per_sample, signed
from sb3_visgen.augmentations.sensor import blurred, gaussian_weights, normal_noise
from sb3_visgen.augmentations.surfaces import largest_surfaces

_N_SURFACES, _N_CANDIDATES, _N_MATERIAL_DRAWS = 3, 16, 10
_REPLACED_SHARE = 0.75
# A pixel votes for the surface of the nearest colour within this distance. The votes around it, under a Gaussian with that
# deviation in pixels, say before which surface it stands. That takes at least this share of them.
_RADIUS, _NEIGHBOURHOOD, _LEAST_VOTES = 0.15, 2.0, 0.25
# A pixel that is no further from its surface's colour is only that surface.
_SAME_COLOR = 0.03


class Materials(NamedTuple):
    """
    :param old: The colour of each surface, as (batch, surfaces, colours)
    :param new: What each gets, as (batch, surfaces, colours, height, width)
    :param is_replaced: As (batch, 1, surfaces, 1, 1)
    :param solid: The contrast beyond ``_SAME_COLOR`` from which a thing hides all of the surface behind it
    """

    old: th.Tensor
    new: th.Tensor
    is_replaced: th.Tensor
    solid: th.Tensor


class Retexture(Augmentation):
    """
    Give each large surface a colour and a fine pattern of its own.

    A new background takes along whatever has about the colour of any surface, such as a grey figure that stands before a
    brown wall on a grey floor. This keeps all that stands out from the surface right behind it, and the borders of surfaces.
    """

    n_draws = 1 + _N_CANDIDATES + _N_SURFACES * _N_MATERIAL_DRAWS

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> Materials:
        solid, places, rest = draws.split([1, _N_CANDIDATES, _N_SURFACES * _N_MATERIAL_DRAWS], dim=1)
        rest = rest.reshape(-1, _N_SURFACES, _N_MATERIAL_DRAWS, 1, 1)
        lot, shade, saturation, hue, contrast, grain, sizes = rest.split([1, 1, 1, 3, 1, 1, 2], dim=2)
        # Most real materials are dark and dull.
        color = 0.08 * 10**shade * (1 + 0.7 * saturation.square() * signed(hue[:, :, : x.shape[2]]))
        noise = normal_noise((len(x), _N_SURFACES, 1, *x.shape[3:]), self.rng, x.device)
        return Materials(
            old=largest_surfaces(x, places, _N_SURFACES),
            new=color * (1 + 0.25 * contrast * _pattern(noise, sizes) + 0.18 * grain * noise.flip(3)),
            is_replaced=(lot < _REPLACED_SHARE).transpose(1, 2),
            solid=per_sample(0.075 + 0.15 * solid),
        )

    def transform(self, x: th.Tensor, materials: Materials) -> th.Tensor:
        x = x.float()
        reach = x.new_full((), _NEIGHBOURHOOD)
        # As (batch, frames, surfaces, height, width)
        distances = th.stack([(x - old[:, None, :, None, None]).square().sum(2) for old in materials.old.unbind(1)], dim=2)
        is_near = _is_most(-distances, -(_RADIUS**2) * x.shape[2] / 3)
        votes = blurred(is_near, reach)
        is_behind = _is_most(votes, _LEAST_VOTES)
        changed = x
        for near, share, behind, new, is_replaced in zip(
            *(planes.split(1, dim=2) for planes in (is_near, votes, is_behind)),
            materials.new.split(1, dim=1),
            materials.is_replaced.split(1, dim=2),
            strict=True,
        ):
            contrast = (x - blurred(near * x, reach) / (share + 1e-4)).abs().amax(2, keepdim=True)
            shown = (1 - (contrast - _SAME_COLOR) / materials.solid).clamp(0, 1)
            changed = th.lerp(changed, new, is_replaced * behind * shown)
        return changed.clamp(0, 1)


def _pattern(noise: th.Tensor, sizes: th.Tensor) -> th.Tensor:
    """Specks, streaks or clouds, with a deviation of 1. ``sizes`` has a draw for each axis."""
    deviations = (0.3 * 40 ** sizes.square()).split(1, dim=2)
    down, across = (gaussian_weights(length, size) for length, size in zip(noise.shape[3:], deviations, strict=True))
    pattern = down @ noise @ across.mT
    return pattern / pattern.square().mean((3, 4), keepdim=True).sqrt()


def _is_most(values: th.Tensor, least: float) -> th.Tensor:
    """1 for the surface that has the highest of them at a pixel, if that is above ``least``."""
    return (values >= values.amax(2, keepdim=True).clamp(min=least)).float()
