import numpy as np
import pytest
import torch as th

from sb3_visgen.augmentations.base import parts_of
from sb3_visgen.augmentations.compose import build
from sb3_visgen.augmentations.decoys import Decoys
from sb3_visgen.augmentations.disguises import Camouflage, Dye, Repaint, RepaintOne
from sb3_visgen.augmentations.mixes import mix_against, repair_mix_against

WALL, BLOCK = th.tensor([0.9, 0.8, 0.2]), th.tensor([0.1, 0.1, 0.9])
PAINTS = {Dye, Repaint, RepaintOne}
DISGUISES = {*PAINTS, Camouflage, Decoys}


def changed_stacks(augmentation, frame_channels=3):
    """Of 400 stacks of two frames, each a wall with a block of four pixels."""
    frame = WALL[:frame_channels, None, None].repeat(1, 32, 32)
    frame[:, 4:6, 8:10] = BLOCK[:frame_channels, None, None]
    (step,) = build(augmentation, frame_channels, np.random.default_rng(0))
    return step(frame.repeat(400, 2, 1, 1))


def test_a_tiny_block_gets_any_colour_whether_or_not_the_wall_does_and_in_all_frames():
    stacks = changed_stacks(Repaint)
    block, wall = stacks[:, :3, 4, 8], stacks[:, :3, 20, 20]
    is_new = (block - BLOCK).abs().amax(1) > 0.01
    assert th.equal(stacks[:, :3], stacks[:, 3:]) and th.equal(wall, stacks[:, :3, 0, 0])
    assert 0.5 < is_new.float().mean() < 0.7
    th.testing.assert_close(block[is_new].mean(0), th.full((3,), 0.5), atol=0.06, rtol=0)
    assert abs(np.corrcoef(block[:, 0], wall[:, 0])[0, 1]) < 0.15


def test_one_colour_of_a_rich_scene_changes_and_the_others_stay():
    corners = th.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]])
    frame = corners.T[:, None, :].repeat(1, 4, 1)
    (step,) = build(RepaintOne, 3, np.random.default_rng(0))
    is_new = (step(frame.repeat(600, 1, 1, 1)) - frame).abs().amax((1, 2)) > 0.01
    assert is_new.sum(1).max() == 1 and is_new.sum(0).min() > 60


def test_a_dye_keeps_greys_and_the_shading_of_a_coloured_thing():
    lit, shaded, grey, white = range(4)
    frame = th.tensor([[0.8, 0, 0], [0.4, 0, 0], [0.3, 0.3, 0.3], [1, 1, 1]]).T[:, None, :]
    (step,) = build(Dye, 3, np.random.default_rng(0))
    dyed = step(frame.repeat(400, 1, 1, 1))[:, :, 0]
    assert (dyed[..., [grey, white]] == frame[:, 0, [grey, white]]).all()
    th.testing.assert_close(dyed[..., lit], 2 * dyed[..., shaded])
    assert dyed[..., lit].argmax(1).bincount().min() > 80


@pytest.mark.parametrize(("paint", "frame_channels"), [(Repaint, 1), (Repaint, 3), (RepaintOne, 1), (Dye, 3)])
def test_a_strength_is_a_share_of_the_change(paint, frame_channels):
    none, half, whole = (changed_stacks(paint(strength), frame_channels) for strength in (0, 0.25, 0.5))
    is_in_range = whole < 1
    th.testing.assert_close(half[is_in_range], ((none + whole) / 2)[is_in_range])
    assert not th.equal(none, whole)


def test_three_backgrounds_in_ten_take_a_colour_of_the_frame_and_leave_the_block():
    stacks = changed_stacks(Camouflage)
    walls = stacks[:, :3, 8:].mean((2, 3))
    has_own_hue = (walls.diff(dim=1) - WALL.diff()).abs().amax(1) < 0.08
    assert 0.22 < has_own_hue.float().mean() < 0.38
    assert stacks[has_own_hue, 2, 8:].std((1, 2)).median() > 0.03
    assert (stacks[:, :3, 4, 8] == BLOCK).all()


@pytest.mark.parametrize(
    ("against", "expected"),
    [("default", DISGUISES), (["default", "color=0"], {Camouflage, Decoys}), (["color", "camera"], PAINTS)],
)
def test_only_a_front_end_gets_them_and_only_for_their_kinds(against, expected):
    def disguises(mix):
        return {type(part) for part in parts_of(build(mix(against), 3, np.random.default_rng(0)))} & DISGUISES

    assert disguises(repair_mix_against) == expected and not disguises(mix_against)
