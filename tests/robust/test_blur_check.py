import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from scipy import ndimage

from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.robust.blur_check import BlurCheck
from sb3_visgen.robust.repair import FrameRepair

GAUGE = ..., slice(20, 22), slice(20, 22)


def scene(height=48, width=64):
    """As a painter recalls it, and as it is, with a gauge that has risen."""
    th.manual_seed(0)
    recalled = F.interpolate(0.6 * th.rand(2, 3, 12, 16), (height, width))
    true = recalled.clone()
    true[GAUGE] += 0.4
    return recalled, true


def blur(frames, deviation):
    """Pixels beyond the edge do not count."""
    sums, weights = (ndimage.gaussian_filter(x, deviation, mode="constant", axes=(2, 3)) for x in (frames, frames * 0 + 1))
    return th.tensor(sums / weights)


@pytest.mark.parametrize(("size", "deviation"), [((48, 64), 0.8), ((48, 64), 1.7), ((150, 131), 3.0)])
def test_the_trace_of_what_the_painter_left_out_comes_back(size, deviation):
    recalled, true = scene(*size)
    checked = BlurCheck(*size)(blur(true, deviation), recalled)
    th.testing.assert_close(checked, recalled + blur(true - recalled, deviation), atol=0.03, rtol=0)
    assert (checked - recalled)[GAUGE].mean() == pytest.approx(blur(true - recalled, deviation)[GAUGE].mean(), rel=0.25)


@pytest.mark.parametrize("change", [lambda x: x, lambda x: blur(x, 1.0) + 0.1, lambda x: blur(x.flip(3), 1.0), th.rand_like])
def test_a_repair_of_anything_but_blur_stays_exactly_as_it_is(change):
    recalled, true = scene()
    assert th.equal(BlurCheck(48, 64)(change(true), recalled), recalled)


@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 16, 16)])
def test_a_blank_frame_stays_blank(shape):
    frames = th.zeros(2, *shape)
    assert th.equal(BlurCheck(*shape[1:])(frames, frames), frames)


@pytest.mark.parametrize(("version", "checks"), [(1, False), (4, True)])
def test_a_new_front_end_checks_each_frame_and_one_of_the_first_release_does_not(version, checks):
    repair = FrameRepair(ImageSpec.infer(spaces.Box(0, 255, (6, 48, 64), np.uint8)), scaled=True, version=version)
    recalled, true = scene()
    repair.repair = lambda colors: recalled[None]
    shown = repair(blur(true, 1.0).view(1, 6, 48, 64)).view_as(recalled)
    assert ((shown - recalled)[GAUGE] > 0.1).all() if checks else th.equal(shown, recalled)
