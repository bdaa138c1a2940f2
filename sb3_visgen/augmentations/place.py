"""Show training frames as they would look in a place of which there is footage."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch as th

from sb3_visgen.augmentations.background import Background, Search
from sb3_visgen.augmentations.base import Setting, per_sample
from sb3_visgen.augmentations.color_cells import cells_of, shade
from sb3_visgen.augmentations.compose import Compose, OneOf
from sb3_visgen.augmentations.geometric import Camera, CameraMove
from sb3_visgen.augmentations.sensor import blurred
from sb3_visgen.augmentations.surfaces import LEAST_RADIUS
from sb3_visgen.devices import to_device

# The share of samples that show the place. The others keep the agent fit for other places.
_PLACE_SHARE = 0.8
# How the task's objects vary beyond the colours that the footage shows
_OBJECT_CHANGES = [{"recolor": {"p": 0.15}}, {"lighting": {"p": 0.25}}]
# The share of samples whose shadows fall on the backdrop. In the others they count as objects, as grey ones look the same.
_SHADOW_SHARE = 0.7


class View(NamedTuple):
    """
    What one camera shows of the place.

    :param backdrops: Its frames without the task's objects and in the pose of training, as bytes of (frames, colours,
        height, width)
    :param usual: The usual picture of training
    :param recolorings: Guesses at how the colours of those objects have changed, as (guesses, cells of colours, colours)
    :param blur: The deviation in pixels that makes frames of training as blurred as the place's
    :param shift: How far the scene has moved right and down, as shares of the sides
    :param turn: Clockwise, in radians
    :param zoom: How many times as large things are
    :param knows_pose: False if those three could not be estimated
    """

    backdrops: th.Tensor
    usual: th.Tensor
    recolorings: th.Tensor
    blur: float
    shift: tuple[float, float] = (0.0, 0.0)
    turn: float = 0.0
    zoom: float = 1.0
    knows_pose: bool = True

    @property
    def has_moved(self) -> bool:
        return (self.shift, self.turn, self.zoom) != ((0, 0), 0, 1)

    def __deepcopy__(self, memo: dict[int, Any]) -> "View":
        """Each camera gets copies of all augmentations, which can share the frames."""
        return self


class _PlaceCamera(Camera):
    """Move the image as the place's camera is moved, give or take the error of that estimate."""

    def __init__(self, views: Mapping[str, View]) -> None:
        super().__init__(rotation=1, shift=0.01, zoom=0.02, perspective=0.02)
        self._views, self._key = views, ""

    def _adopt(self, setting: Setting) -> None:
        super()._adopt(setting)
        self._key = setting.key

    def parameters_from(self, draws: th.Tensor, x: th.Tensor) -> CameraMove:
        view = self._views.get(self._key)
        if view is None or not view.has_moved:
            return super().parameters_from(th.full_like(draws, 0.5), x)
        angle, zoom, shift, tilt = super().parameters_from(draws, x)
        return CameraMove(angle - view.turn, zoom * view.zoom, shift + shift.new_tensor(view.shift), tilt)


class PlaceBackground(Background):
    """Replace all of the background by a frame of the place, pixel for pixel."""

    def __init__(self, views: Mapping[str, View], varies_objects: bool = True) -> None:
        super().__init__()
        self._views, self._key = views, ""
        self.objects = Compose(_OBJECT_CHANGES, p=float(varies_objects))
        self.n_draws += 5 + self.objects.n_draws

    def _adopt(self, setting: Setting) -> None:
        super()._adopt(setting)
        self._key = setting.key

    def _find(self, x: th.Tensor, search: Search, mask: th.Tensor | None) -> th.Tensor:
        """All that may be background is, but a surface takes few colours beside its own, as small objects would go with it."""
        everywhere, radius = th.ones_like(search.takes_scenery), th.full_like(search.surfaces.radius, LEAST_RADIUS)
        surfaces = search.surfaces._replace(radius=radius, takes_several=th.ones_like(search.surfaces.takes_several))
        return super()._find(x, Search(everywhere, surfaces), mask)

    def _change(self, images: th.Tensor, draws: th.Tensor, mask: th.Tensor | None) -> th.Tensor:
        if self._key not in self._views:
            return images
        view, sizes = self._views[self._key], [1 + self.objects.n_draws, 1, 1, 1, 1]
        object_draws, _, sharpness, guess, shadows = to_device(draws[:, : sum(sizes)], images.device).split(sizes, dim=1)
        weights = self.find(images, draws, mask)
        first = (draws[:, sizes[0], None] * len(view.backdrops)).long()  # On the host, where the backdrops are
        frames = to_device(view.backdrops[(first + th.arange(weights.shape[1])) % len(view.backdrops)], images.device)
        light = shade(self._colors(images), to_device(view.usual, images.device)) * per_sample(shadows < _SHADOW_SHARE)
        light = th.where(weights > 0, 1, light).to(images.dtype)

        def recolor(x: th.Tensor) -> th.Tensor:
            changes = to_device(view.recolorings, x.device)[per_sample(guess * len(view.recolorings)).long(), cells_of(x)]
            return (x + changes.squeeze(2).movedim(-1, 2)).clamp(0, 1)

        def blur(x: th.Tensor) -> th.Tensor:
            """By more or less than the estimate, which a smooth background can mislead."""
            return blurred(x, per_sample(view.blur * (1.4 - 1.3 * sharpness))) if view.blur else x

        def paste(x: th.Tensor) -> th.Tensor:
            return (blur(x * (light == 0)) + blur(light) * frames.to(x.dtype) / 255).clamp(0, 1)

        return self._on_colors(self.objects(self._on_colors(images, recolor), object_draws), paste)


class _UsualOrPlace(OneOf):
    """A camera that was not filmed is in the new place too, so all its samples get the usual changes."""

    def __init__(self, usual: Compose, place: Compose, unfilmed: Collection[str]) -> None:
        super().__init__([usual, place], [1 - _PLACE_SHARE, _PLACE_SHARE], rng=usual.rng)
        self._unfilmed = unfilmed

    def _adopt(self, setting: Setting) -> None:
        super()._adopt(setting)
        if setting.key in self._unfilmed:
            self._edges = [0.0, 1.0, 1.0]


def with_place(usual: Any, views: Mapping[str, View], aligns: bool, unfilmed: Collection[str] = ()) -> list[Any]:
    """
    The spec that shows most samples in the place, and gives the others the usual changes.

    :param views: By the key of each camera that was filmed
    :param aligns: Whether a front end can move the frames back
    :param unfilmed: The keys of the other cameras
    """
    moves = [_PlaceCamera(views)] if aligns and any(view.has_moved for view in views.values()) else []
    return [_UsualOrPlace(Compose(usual), Compose([PlaceBackground(views), *moves]), unfilmed)]
