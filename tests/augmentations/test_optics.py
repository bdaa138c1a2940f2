import numpy as np
import pytest
import torch as th
from scipy.ndimage import uniform_filter1d

from sb3_visgen.augmentations.color import luma
from sb3_visgen.augmentations.optics import ColorBleed, MotionBlur, Response, Streak, Tone
from sb3_visgen.augmentations.sensor import blurred


def noise(*shape):
    return th.rand(*shape, generator=th.Generator().manual_seed(0))


@pytest.mark.parametrize(("streak", "axis"), [((5.0, 0.0), 3), ((0.0, 5.0), 4)])
def test_motion_blur_is_scipy_s_mean_along_a_line(streak, axis):
    frames = blurred(noise(1, 2, 3, 64, 70), th.tensor(2.0))
    wanted = uniform_filter1d(frames.numpy(), 5, axis, mode="nearest")
    np.testing.assert_allclose(MotionBlur().transform(frames, Streak(*th.tensor(streak))), wanted, atol=0.002)
    assert np.abs(wanted - frames.numpy()).max() > 0.02


def test_colours_bleed_and_the_brightness_stays():
    frames = 0.3 + 0.4 * noise(2, 1, 3, 15, 16)
    changed = ColorBleed().transform(frames, None)
    th.testing.assert_close(luma(changed), luma(frames), atol=1e-4, rtol=0)
    assert (changed - luma(changed)).std() < 0.5 * (frames - luma(frames)).std()


def test_tone_darkens_the_corners_before_its_gamma():
    changed = Tone().transform(th.full((1, 1, 1, 9, 9), 0.8), Response(*th.tensor([0.5, 0.25, 2])))[0, 0, 0]
    assert [changed[4, 4], changed[0, -1]] == pytest.approx([0.8**2, 0.6**2])


@pytest.mark.parametrize("kind", [MotionBlur, Tone])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_strength_scales_the_change_from_none_at_all(kind, channels):
    stacks = noise(16, 2 * channels, 21, 32).bfloat16()
    changed = (kind(strength, frame_channels=channels, rng=np.random.default_rng(0))(stacks) for strength in (0, 0.5, 1))
    none, half, whole = ((x - stacks).float().abs().mean() for x in changed)
    assert none < 1e-5 and 0.01 < half < whole
