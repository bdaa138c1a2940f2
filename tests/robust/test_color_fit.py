import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from gymnasium import spaces

from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.robust.color_fit import fit_colors
from sb3_visgen.robust.repair import FrameRepair


def scene():
    """A smooth picture, and the same with a faint dot."""
    smooth = F.interpolate(0.2 + 0.5 * th.rand(1, 3, 4, 4, generator=th.Generator().manual_seed(0)), 32, mode="bilinear")
    dotted = smooth.clone()
    dotted[..., 10, 20] += 0.1
    return smooth, dotted


def shown(given, repaired, version=4, sharpness=1e-4):
    spec = ImageSpec.infer(spaces.Box(0, 255, (3, 32, 32), np.uint8))
    repair = FrameRepair(spec, scaled=True, keep_familiar=True, version=version)
    repair.repair = lambda colors: repaired[:, None]
    repair.familiar_change.copy_(th.tensor([0.005, 0.005, sharpness]))
    return repair(given)


def test_it_is_the_least_squares_fit():
    given = th.rand(1, 1, 20, 28, generator=th.Generator().manual_seed(0))
    wanted = 0.5 + 0.3 * (5 * given).sin()
    x, (rows, columns) = given.double().numpy().ravel(), np.mgrid[-1:1:20j, -1:1:28j]
    terms = np.stack([x**0, x, x**2, x**3, x * (rows**2 + columns**2).ravel()], axis=1)
    expected = terms @ np.linalg.lstsq(terms, wanted.numpy().ravel(), rcond=None)[0]
    np.testing.assert_allclose(fit_colors(given, wanted).ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("shade", [0.0, 0.3, 1.0])
def test_a_blank_frame_gets_the_shade_of_its_repair(shade):
    fitted = fit_colors(th.full((1, 3, 8, 8), shade), th.full((1, 3, 8, 8), 0.6))
    th.testing.assert_close(fitted, th.full_like(fitted, 0.6), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "change",
    [lambda x: x**0.6, lambda x: 1.4 * x, lambda x: x * th.tensor([1.2, 1, 0.7]).view(3, 1, 1)],
    ids=["gamma", "exposure", "white balance"],
)
def test_another_camera_s_colours_are_undone_with_a_dot_that_the_painter_loses(change):
    smooth, dotted = scene()
    th.testing.assert_close(shown(change(dotted), smooth), dotted, atol=0.01, rtol=0)


def test_an_object_that_the_painter_removes_does_not_come_back():
    smooth, cluttered = scene()
    cluttered[..., 4:12, 4:8], cluttered[..., 4:12, 8:12] = 0.3, 0.6
    th.testing.assert_close(shown(1.4 * cluttered, smooth), smooth)


@pytest.mark.parametrize("options", [{"version": 1}, {"sharpness": 0}], ids=["of the first release", "with no thresholds"])
def test_a_front_end_whose_policy_has_learned_on_its_painting_shows_that(options):
    smooth, dotted = scene()
    th.testing.assert_close(shown(1.4 * dotted, smooth, **options), smooth)
