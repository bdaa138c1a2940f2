import numpy as np
from gymnasium import spaces

from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.pictures import picture

RAMP = np.linspace(0, 1, 16 * 16, dtype=np.float32).reshape(1, 16, 16)


def test_the_newest_frame_is_shown_between_the_space_s_black_and_white():
    image = ImageSpec.infer(spaces.Box(-1, 1, (2, 16, 16)))
    shown = picture(np.concatenate([-RAMP, RAMP]), image)
    assert shown.shape == (16, 16, 3) and (shown.min(), shown.max()) == (128, 255)


def test_depth_is_shown_on_its_own_scale_or_on_that_of_its_original():
    image = ImageSpec.infer(spaces.Box(0, np.inf, (1, 16, 16)), kind="depth")
    assert picture(2 * RAMP, image).max() == 255
    assert picture(2 * RAMP, image, like=10 * RAMP).max() == 51
