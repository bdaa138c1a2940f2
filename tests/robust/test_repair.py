import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.robust.repair import FrameRepair

STACK = ImageSpec.infer(spaces.Box(0, 255, (9, 16, 16), np.uint8))


def count_frames(repair):
    counts = []
    repair.painter.register_forward_hook(lambda _, inputs, output: counts.append(len(output)))
    return counts


def test_acting_repairs_each_frame_once_with_the_same_result():
    repair, video = FrameRepair(STACK, scaled=True), th.rand(2, 18, 16, 16)
    stacks = [video[:, start : start + 9] for start in (0, 3, 6, 0, 3)]  # The fourth begins another episode.
    wanted, counts = [repair(stack).detach() for stack in stacks], count_frames(repair)
    with th.no_grad():
        th.testing.assert_close([repair(stack) for stack in stacks], wanted)
    assert counts == [6, 2, 2, 6, 2]


def test_new_weights_are_used_for_the_whole_stack_and_no_frame_is_saved():
    repair, video = FrameRepair(STACK, scaled=True), th.rand(1, 12, 16, 16)
    other, size = FrameRepair(STACK, scaled=True), len(pickle.dumps(repair))
    with th.no_grad():
        repair(video[:, :9])
        repair.load_state_dict(other.state_dict())
        th.testing.assert_close(repair(video[:, 3:]), other(video[:, 3:]))
    assert len(pickle.dumps(repair)) < size + 1000


@pytest.mark.parametrize("align", [False, True])
def test_a_stack_is_left_exactly_as_it_is_if_no_frame_would_change_much(align):
    repair = FrameRepair(STACK, scaled=False, align=align, keep_familiar=True)
    stacks = 255 * th.rand(6, 9, 16, 16) * th.linspace(0.1, 1, 6).view(-1, 1, 1, 1)
    repaired = repair(stacks)
    changes = ((repaired - stacks) / 255).view(6, 3, -1).square().mean(2).sqrt().amax(1)
    th.testing.assert_close(repair.change(stacks)[:, 0], changes)

    repair.familiar_change.fill_(changes.sort().values[2:4].mean().item())
    repair.familiar_change[2] = th.inf
    is_familiar = (changes < repair.familiar_change[0]).view(-1, 1, 1, 1)
    assert is_familiar.sum() == 3 and th.equal(repair(stacks), th.where(is_familiar, stacks, repaired))


def test_a_new_colour_is_not_hidden_by_a_fine_pattern_that_the_repair_smooths():
    repair = FrameRepair(STACK, scaled=False, keep_familiar=True)
    repair.repair = lambda colors: th.full_like(colors, 0.5)
    tiled = 255 * (0.3 + 0.4 * (th.arange(16) % 2)).expand(1, 9, 16, 16)
    repair.familiar_change.copy_(1.25 * repair.change(tiled)[0] + 0.001)
    assert repair.change(tiled + 20)[0, 0] < repair.familiar_change[0]
    assert th.equal(repair(tiled), tiled) and th.allclose(repair(tiled + 20), th.tensor(127.5))


def test_a_blurred_frame_is_repaired_although_that_changes_it_less_than_a_known_one():
    repair = FrameRepair(STACK, scaled=False, keep_familiar=True)
    sharp, blurred, repaired = (0.5 + size * (th.arange(16) % 2 - 0.5).expand(1, 9, 16, 16) for size in (0.4, 0.1, 0.2))
    repair.repair, repair.blur_check = lambda colors: repaired.reshape(colors.shape), None
    repair.familiar_change.copy_(1.25 * repair.change(255 * sharp)[0] + 0.001)
    assert (repair.change(255 * blurred)[0] < repair.familiar_change).tolist() == [True, True, False]
    assert th.equal(repair(255 * sharp), 255 * sharp) and th.allclose(repair(255 * blurred), 255 * repaired)


@pytest.mark.parametrize("is_pickled", [False, True])
def test_one_that_was_stored_with_no_thresholds_of_sharpness_never_reaches_them(is_pickled):
    old, new = (FrameRepair(STACK, scaled=False, keep_familiar=True) for _ in range(2))
    old.familiar_change, old.unfamiliar_limits = th.tensor([1.0, 2]), th.tensor([3.0, 4, 5])
    if is_pickled:
        new = pickle.loads(pickle.dumps(old))
    else:
        new.load_state_dict(old.state_dict())
    assert new.familiar_change.tolist() == [1, 2, th.inf] and new.unfamiliar_limits.tolist() == [3, 4, th.inf, 5]


@pytest.mark.parametrize("keep_familiar", [False, True])
def test_a_moved_stack_is_put_back_and_one_that_has_hardly_moved_is_untouched(keep_familiar):
    repair, stacks = FrameRepair(STACK, scaled=True, align=True, keep_familiar=keep_familiar), th.rand(4, 9, 16, 16)
    # No move, two pixels to the right, a sixth of a pixel, and a turn of one degree
    poses = th.tensor([[1, 0, 0, 0], [1, 0, 0.25, 0], [1, 0, 0.02, 0], [1, 0.017, 0, 0]])
    repair.repair, repair.alignment.forward = lambda colors: colors, lambda colors: [poses]
    given = th.stack([stacks[0], stacks[1].roll(2, 2), *stacks[2:]])
    shown = repair(given)
    th.testing.assert_close(shown[1, :, :, :14], stacks[1, :, :, :14], atol=1e-5, rtol=0)
    # Front ends of the first release keep no frame as it is, and make every move.
    assert [th.equal(*pair) for pair in zip(shown, given, strict=True)] == [True, False, keep_familiar, keep_familiar]


def test_it_gives_about_the_same_under_autocast():
    repair, stacks = FrameRepair(STACK, scaled=True), th.rand(2, 9, 16, 16)
    with th.autocast("cpu", th.bfloat16):
        rough = repair(stacks)
    th.testing.assert_close(rough.float(), repair(stacks), atol=0.03, rtol=0)
