"""What footage tells about a camera, and the training frames that are made from that."""

import math

import numpy as np
import pytest
import torch as th

from sb3_visgen.augmentations.color_cells import n_cells
from sb3_visgen.augmentations.compose import build
from sb3_visgen.augmentations.geometric import CameraMove, warp
from sb3_visgen.augmentations.place import View, with_place
from sb3_visgen.augmentations.sensor import blurred
from sb3_visgen.robust.place_view import view_of
from tests.diagnosis.scenes import COLORS, OTHER_COLORS, table

SEEN, BALL = table(0), COLORS[-1]
NEW_ROOM = [*OTHER_COLORS[:-1], BALL]
EMPTY_ROOM = table(0, [*OTHER_COLORS[:-1], OTHER_COLORS[1]], n=1)  # The ball has the colour of the table.


def moved(frames, right, down, turn, zoom):
    """The turn is clockwise, in degrees."""
    right, down, turn, zoom = th.tensor([right, down, turn, zoom]).float().expand(len(frames), -1).T
    return warp(frames, CameraMove(-turn.deg2rad(), zoom, th.stack([right, down], dim=1), th.zeros(len(frames), 2)))


def share_of(color, frames):
    return ((frames - th.tensor(color).view(3, 1, 1)).abs().amax(1) < 0.05).float().mean()


def black_room(side, blur=0.0, **pose):
    backdrops = th.zeros(1, 3, side, side, dtype=th.uint8)
    return View(backdrops, th.zeros(3, side, side), th.zeros(1, n_cells(3), 3), blur, **pose)


def in_place(frames, view, aligns=True):
    """Those of the frames that the mix has shown in the place."""
    (step,) = build(with_place([], {"": view}, aligns), 3, np.random.default_rng(0))
    shown = step(frames)
    return shown[(shown != frames).flatten(1).any(1)]


@pytest.mark.parametrize(("right", "down", "turn", "zoom"), [(0.08, -0.05, 9, 1.1), (-0.06, 0.04, -12, 1)])
def test_the_pose_is_found_and_training_frames_move_the_same_way(right, down, turn, zoom):
    view = view_of(SEEN, moved(table(1, NEW_ROOM), right, down, turn, zoom))
    assert view.shift == pytest.approx((right, down), abs=0.015) and view.zoom == pytest.approx(zoom, abs=0.04)
    assert math.degrees(view.turn) == pytest.approx(turn, abs=1.5)
    assert ((view.backdrops / 255 - EMPTY_ROOM).abs().amax(1) > 0.2).float().mean() < 0.04

    dot = th.zeros(40, 3, 64, 64)
    dot[..., 8:12, 30:34] = 1  # Above the centre, so a clockwise turn takes it to the right.
    shown = in_place(dot, view._replace(backdrops=0 * view.backdrops, blur=0))
    found, wanted = (
        (x.amax(1) > 0.3).nonzero()[:, 1:].float().median(0).values for x in (shown, moved(dot, right, down, turn, zoom))
    )
    assert (found - wanted).abs().max() <= 1.5
    assert (wanted[1] > 31.5 + 64 * right) == (turn > 0)


def test_a_camera_that_is_in_its_place_or_nearly_has_not_moved():
    assert not view_of(SEEN, table(1, NEW_ROOM)).has_moved
    assert not view_of(SEEN, moved(table(1, NEW_ROOM), 0.008, 0, 0.5, 1)).has_moved


def test_frames_do_not_move_if_no_front_end_can_move_them_back():
    view = black_room(64, shift=(0.2, 0.0))
    dot = th.zeros(20, 3, 64, 64) + 0.5
    dot[..., 8:12, 30:34] = 1
    shown = in_place(dot, view, aligns=False)
    assert shown[..., 8:12, 30:34].mean() > 0.5 and shown[..., 34:].max() == 0


@pytest.mark.parametrize("deviation", [0, 0.96, 1.6])
def test_the_blur_is_found_in_a_new_look(deviation):
    footage = table(1, NEW_ROOM)
    footage = blurred(footage, th.tensor(deviation)) if deviation else footage
    assert view_of(SEEN, footage).blur == pytest.approx(deviation, abs=0.33 * bool(deviation))


def test_training_frames_get_about_the_blur_of_the_place():
    edge = th.zeros(60, 3, 32, 32)
    edge[..., 12:20, 12:20] = 1
    sharp, soft = (in_place(edge + 0.1, black_room(32, blur)) for blur in (0.0, 1.5))
    assert sharp[..., 12:20, 11].max() == 0 and 0.15 < soft[..., 14:18, 11].mean() < 0.4


@pytest.mark.parametrize("ball", [BALL, (0.7, 0.15, 0.1), (0.1, 0.9, 0.9), (0.95, 0.95, 0.1)])
def test_in_training_the_tasks_object_takes_its_colour_in_the_place_and_no_backdrop_has_it(ball):
    view = view_of(SEEN, table(1, [*NEW_ROOM[:-1], ball]))
    assert share_of(ball, view.backdrops / 255) == 0
    assert share_of(ball, in_place(SEEN.repeat(3, 1, 1, 1), view)) > 0.6 * share_of(BALL, SEEN)


def test_an_object_that_has_another_colour_in_each_episode_takes_them_all_but_not_that_of_a_thing_beside_it():
    balls, stranger = [(0.9, 0.5, 0.1), (0.1, 0.9, 0.9), (0.1, 0.1, 0.95)], (0.1, 0.95, 0.1)
    footage = th.cat([table(seed, [*NEW_ROOM[:-1], ball]) for seed, ball in enumerate(balls)])
    for step, frame in enumerate(footage):
        frame[:, 56:61, step % 50 : step % 50 + 5] = th.tensor(stranger).view(3, 1, 1)
    view = view_of(SEEN, footage)
    shown = in_place(SEEN.repeat(8, 1, 1, 1), view)
    for ball in balls:
        assert share_of(ball, view.backdrops / 255) == 0 and share_of(ball, shown) > 0.15 * share_of(BALL, SEEN)
    assert share_of(stranger, view.backdrops / 255) == share_of(stranger, footage)


def test_a_darker_object_is_not_taken_for_a_new_thing_that_moves_beside_it():
    darker, stranger = (0.7, 0.15, 0.1), (0.1, 0.9, 0.9)
    footage = table(1, [*NEW_ROOM[:-1], darker])
    for step, frame in enumerate(footage):
        frame[:, 54:62, step : step + 8] = th.tensor(stranger).view(3, 1, 1)
    view = view_of(SEEN, footage)
    shown = in_place(SEEN.repeat(3, 1, 1, 1), view)
    assert share_of(darker, shown) > 0.6 * share_of(BALL, SEEN)
    assert share_of(stranger, view.backdrops / 255) == share_of(stranger, footage)


def test_a_speck_of_a_nearer_colour_is_not_taken_for_the_object():
    ball = (0.1, 0.9, 0.9)
    footage = table(1, [*NEW_ROOM[:-1], ball])
    for step, frame in enumerate(footage):
        frame[:, 58, step : step + 2] = th.tensor((0.7, 0.15, 0.1)).view(3, 1)
    view = view_of(SEEN, footage)
    assert share_of(ball, view.backdrops / 255) == 0
    assert share_of(ball, in_place(SEEN.repeat(3, 1, 1, 1), view)) > 0.6 * share_of(BALL, SEEN)


def test_a_shadow_of_a_nearer_colour_is_not_taken_for_the_object():
    ball, shaded_table = (0.9, 0.1, 0.9), [0.6 * value for value in COLORS[1]]
    footage = table(1, [*COLORS[:-1], ball])
    footage[..., 44:52, 10:18] = th.tensor(COLORS[2]).view(3, 1, 1)  # An arm lingers here, and its shadow stays behind.
    footage[:12, :, 44:52, 10:18] = th.tensor(shaded_table).view(3, 1, 1)
    seen = SEEN.repeat(3, 1, 1, 1)
    assert share_of(ball, in_place(seen, view_of(SEEN, footage))) > 0.6 * share_of(BALL, SEEN)


def test_a_shadow_falls_on_the_backdrop_and_is_no_part_of_it():
    seen, footage = SEEN.clone(), table(1, NEW_ROOM)
    for step in range(len(seen)):
        for frames in (seen, footage):
            frames[step, :, 56:62, step : step + 6] *= 0.5
    view = view_of(seen, footage)
    assert (view.backdrops / 255 - EMPTY_ROOM)[..., 56:62, :].abs().max() < 0.01
    shaded = [0.5 * value for value in NEW_ROOM[0]]
    assert share_of(shaded, in_place(seen.repeat(3, 1, 1, 1), view)) > 0.4 * share_of(shaded, footage)


@pytest.mark.parametrize("n_poses", [40, 1], ids=["moving", "standing"])
def test_backdrops_lack_the_tasks_object_and_a_passer_by_and_keep_a_new_thing_that_stands_still(n_poses):
    footage, room = table(1, NEW_ROOM, n=n_poses).repeat(40 // n_poses, 1, 1, 1), EMPTY_ROOM.clone()
    footage[..., 4:10, 50:56] = room[..., 4:10, 50:56] = th.tensor([0.9, 0.9, 0.1]).view(3, 1, 1)
    for step in range(15):
        footage[step, :, 56:62, 4 * step : 4 * step + 4] = th.tensor(NEW_ROOM[2]).view(3, 1, 1)
    backdrops = view_of(SEEN, footage).backdrops / 255
    assert share_of(BALL, backdrops) == 0 and share_of(NEW_ROOM[2], backdrops[..., 56:62, :]) == 0
    assert th.allclose(backdrops[..., 4:10, 50:56], room[..., 4:10, 50:56], atol=0.01)
    assert ((backdrops - room).abs().amax(1) > 0.01).float().mean() < 0.003
