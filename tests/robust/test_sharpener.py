import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from scipy import ndimage

from sb3_visgen.augmentations.sensor import blurred
from sb3_visgen.robust.sharpener import Sharpener


def with_gains(gains, height, width):
    sharpener = Sharpener(height, width).requires_grad_(False)
    sharpener.gains[-1].weight.zero_()
    sharpener.gains[-1].bias.copy_(th.tensor(gains) / sharpener.units)
    return sharpener


def test_a_gain_is_an_unsharp_mask_along_each_axis():
    frames = th.rand(2, 3, 40, 50)
    wanted = frames.numpy()
    for axis in (2, 3):
        wanted = wanted + 1.5 * (wanted - ndimage.gaussian_filter1d(wanted, 1.2, axis))
    inner = ..., slice(6, -6), slice(6, -6)
    np.testing.assert_allclose(with_gains([0, 1.5, 0], 40, 50)(frames)[inner], wanted[inner], atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1, 2), (1, 3, 5), (3, 101, 210)])
def test_a_flat_frame_stays_as_it_is_up_to_its_edges(shape):
    frames = th.full((2, *shape), 0.7)
    th.testing.assert_close(with_gains([3, -1, 2], *shape[1:])(frames), frames, atol=1e-4, rtol=0)


def test_it_learns_to_sharpen_only_the_blurred_frames():
    def errors(deviations):
        clean = F.interpolate(th.rand(len(deviations), 1, 8, 8), scale_factor=3)
        given = blurred(clean, deviations.view(-1, 1, 1, 1))
        return [(x - clean).square().mean((1, 2, 3)).sqrt() for x in (given, sharpener(given))]

    th.manual_seed(0)
    sharpener = Sharpener(24, 24)
    optimizer = th.optim.Adam(sharpener.parameters(), 1e-2)
    for _ in range(200):
        optimizer.zero_grad()
        errors((3 * th.rand(16) - 1.5).clamp(min=1e-3))[1].mean().backward()
        optimizer.step()
    before, after = errors(th.tensor([1e-3, 0.9]).repeat_interleave(32))
    assert after[:32].mean() < 0.01 and after[32:].mean() < 0.7 * before[32:].mean()
