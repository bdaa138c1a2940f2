import numpy as np
import pytest
import torch as th
from scipy.ndimage import gaussian_filter

from sb3_visgen.robust.edges import Edges


def test_it_is_the_log_of_each_pixel_s_relative_distance_from_scipy_s_blur():
    frame = np.random.default_rng(0).random((3, 40, 56))
    planes = Edges(40, 56)(th.tensor(frame[None], dtype=th.float32))[0].numpy()
    for plane, deviation in zip(planes, (1, 4), strict=True):
        distances = np.abs(frame - gaussian_filter(frame, (0, deviation, deviation), mode="nearest", truncate=9)).sum(0)
        wanted = np.log(distances / (distances.mean() + 0.003) + 0.25)
        np.testing.assert_allclose(plane[14:-14, 14:-14], wanted[14:-14, 14:-14], atol=0.02)


@pytest.mark.parametrize("change", [lambda x: 1 - x, lambda x: x.roll(1, 1), lambda x: 0.5 * x + 0.2])
def test_other_colours_and_another_contrast_give_the_same_edges(change):
    frames, edges = th.rand(2, 3, 20, 30, generator=th.Generator().manual_seed(0)), Edges(20, 30)
    th.testing.assert_close(edges(change(frames)), edges(frames), atol=0.02, rtol=0)


def test_a_blank_frame_has_no_edges_under_autocast():
    with th.autocast("cpu", th.bfloat16):
        planes = Edges(16, 16)(th.full((1, 3, 16, 16), 0.7, dtype=th.bfloat16))
    assert planes.dtype == th.bfloat16 and (planes.float() - np.log(0.25)).abs().max() < 0.02
