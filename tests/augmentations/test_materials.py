import numpy as np
import pytest
import torch as th

from sb3_visgen.augmentations.materials import Retexture

WALL, FLOOR = th.tensor([0.6, 0.4, 0.2]).view(3, 1, 1), th.tensor([0.3, 0.3, 0.3]).view(3, 1, 1)


def room(n_colors=3):
    """A wall above a floor. A figure of the floor's colour stands before the wall."""
    frame = th.cat([WALL.expand(3, 16, 32), FLOOR.expand(3, 16, 32)], dim=1)
    frame[:, 6:9, 10:11] = FLOOR
    return frame[:n_colors]


def changed(frames):
    return Retexture(frame_channels=len(frames[0]), rng=np.random.default_rng(0))(th.cat(frames).repeat(300, 1, 1, 1))


@pytest.mark.parametrize("n_colors", [1, 3])
def test_each_surface_mostly_gets_a_material_of_its_own_and_the_figure_stays(n_colors):
    frames = changed([room(n_colors)])
    is_new = (frames - room(n_colors)).abs().amax(1) > 0
    wall, floor = is_new[:, :16].float().mean((1, 2)), is_new[:, 16:].float().mean((1, 2))
    assert not is_new[:, 6:9, 10].any()
    for share in wall, floor:
        assert 0.68 < (share > 0.98).float().mean() < 0.82 and ((share == 0) | (share > 0.98)).all()
    assert abs(np.corrcoef(frames[:, 0, 2, 2], frames[:, 0, 30, 30])[0, 1]) < 0.15
    assert frames[floor > 0, 0, 16:].std((1, 2)).median() > 0.03


def test_a_faint_thing_covers_a_part_of_the_new_material_which_is_the_same_in_all_frames():
    plain, faint = room(), room()
    faint[:, 24, 20] += 0.08
    stacks = changed([plain, faint])
    before, after = stacks[:, :3], stacks[:, 3:]
    assert th.allclose(before[:, :, :20], after[:, :, :20])
    is_new = (before[:, :, 24, 20] - FLOOR[:, 0, 0]).abs().amax(1) > 0.2
    hidden = ((after - before)[is_new, :, 24, 20].norm(dim=1)) / (faint - before)[is_new, :, 24, 20].norm(dim=1)
    assert hidden.quantile(0.05) > 0.1 and hidden.max() < 0.7


def test_a_frame_with_no_large_surface_is_left_alone():
    frame = th.rand(3, 32, 32, generator=th.Generator().manual_seed(0))
    assert (changed([frame]) == frame).all()
