import numpy as np
import pytest
import torch as th

from sb3_visgen.augmentations.compose import build
from sb3_visgen.augmentations.decoys import Decoys

RED, WHITE, BLUE = (0.8, 0.0, 0.0), (1.0, 1.0, 1.0), (0.2, 0.3, 0.9)


def scene(block=RED, table=WHITE, shape=(64, 64)):
    """A block of 3 by 3 pixels in the middle of a table."""
    frame = th.tensor(table)[:, None, None].repeat(1, *shape)
    row, column = shape[0] // 2, shape[1] // 2
    frame[:, row : row + 3, column : column + 3] = th.tensor(block)[:, None, None]
    return frame


def with_decoys(stack, frame_channels=3):
    (step,) = build(Decoys, frame_channels, np.random.default_rng(0))
    return step(stack.repeat(200, 1, 1, 1))


@pytest.mark.parametrize(("table", "shape"), [(WHITE, (64, 64)), (BLUE, (48, 90))])
def test_one_or_two_copies_appear_in_other_colours_and_the_thing_itself_stays(table, shape):
    frame = scene(table=table, shape=shape)
    changed = with_decoys(frame)
    is_block, is_new = frame[1] == 0, (changed - frame).abs().amax(1) > 0.01
    assert not is_new[:, is_block].any()
    areas = is_new.sum((1, 2))
    assert areas.max() == 18 and (areas == 9).sum() > 50 and (areas == 18).sum() > 80
    assert changed.permute(0, 2, 3, 1)[is_new].argmax(1).bincount().min() > 0.2 * areas.sum()


def test_a_copy_moves_through_a_stack_as_the_thing_does():
    stack = th.cat([scene(), scene().roll(1, dims=2)])
    changed = with_decoys(stack)
    assert not th.equal(changed[0], stack)
    th.testing.assert_close(changed[:, 3:], changed[:, :3].roll(1, dims=3))


@pytest.mark.parametrize("frame", [scene(block=(0.2, 0.2, 0.2)), scene()[1:2], scene(block=BLUE, table=BLUE)])
def test_a_grey_thing_gets_no_copy_as_nothing_would_tell_them_apart(frame):
    assert (with_decoys(frame, len(frame)) == frame).all()
