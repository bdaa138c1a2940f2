import pytest
import torch as th

from sb3_visgen.augmentations.geometric import CameraMove, warp
from sb3_visgen.robust.camera_offset import CameraOffset, camera_offset
from tests.diagnosis.scenes import OTHER_COLORS, table, travelling


@pytest.mark.parametrize("size", [(64, 64), (60, 96)])
@pytest.mark.parametrize("true", [(0, 0, 0, 1), (0.08, -0.05, 9, 1.1), (-0.12, 0.03, -20, 0.9), (0, 0, 0, 1.35)])
def test_the_offset_is_found_in_a_new_look(true, size):
    right, down, turn, zoom = th.tensor(true, dtype=th.float32).expand(40, -1).T
    move = CameraMove(-turn.deg2rad(), zoom, th.stack([right, down], dim=1), th.zeros(40, 2))
    offset = camera_offset(table(0, size=size), warp(table(1, OTHER_COLORS, size=size), move))
    for found, value, tolerance in zip(offset, true, (0.015, 0.015, 1.5, 0.04), strict=True):
        assert found == pytest.approx(value, abs=tolerance)


def test_it_cannot_tell_without_a_scene_that_stays_in_place():
    assert camera_offset(travelling(0), travelling(1)) is None
    assert camera_offset(table(0), travelling(1)) is None
    assert camera_offset(table(0), th.zeros(30, 3, 64, 64)) is None


def test_it_says_only_what_is_beyond_its_own_error():
    assert str(CameraOffset(0.002, 0, 0.4, 1.01)) == "The camera is where it was in training."
    assert str(CameraOffset(-0.05, 0.003, 6.2, 0.9)) == (
        "Compared with training, the scene is 5% of the width further left, turned 6° clockwise, 10% smaller."
    )


def test_an_offset_moves_frames_of_training_to_where_it_was_found():
    offset = CameraOffset(right=0.08, down=-0.05, turn=9.0, zoom=1.1)
    found = camera_offset(table(0), offset.applied_to(table(1)[:, None])[:, 0])
    assert offset.size == 0.08 and found == pytest.approx(offset, abs=0.02, rel=0.1)
