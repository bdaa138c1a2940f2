import numpy as np
import pytest
import torch as th
import torch.nn.functional as F

from sb3_visgen.augmentations import Camera
from sb3_visgen.diagnosis.slips import find_slips
from tests.diagnosis.scenes import COLORS, OTHER_COLORS, stretched, table, travelling

SEEN = table(0)


def slips_of(native, seen=SEEN):
    return find_slips({"top": seen}, {"top": stretched(native, seen.shape[2:])}, {"top": tuple(native.shape[2:])})


def kinds(slips):
    return [slip.kind for slip in slips]


def remedied(frames, slips):
    """The frames after the remedies, run as a user would paste them."""
    names = {"np": np, "frame": frames.permute(2, 3, 0, 1).numpy()}
    exec("\n".join(slip.remedy for slip in slips), names)
    return th.from_numpy(names["frame"].copy()).permute(2, 3, 0, 1)


@pytest.mark.parametrize("colors", [COLORS, OTHER_COLORS])
def test_a_new_look_and_a_camera_that_is_a_little_off_are_no_slip(colors):
    camera = Camera(rotation=8, shift=0.08, zoom=0.1, perspective=0.03, rng=np.random.default_rng(0))
    assert slips_of(camera(table(1, colors).flatten(0, 1)[None]).reshape(SEEN.shape)) == []


def test_frames_that_were_squeezed_in_training_too_are_no_slip():
    assert slips_of(table(1, size=(72, 128))) == []


@pytest.mark.parametrize(("mirrored", "quarters"), [(index > 3, index % 4) for index in range(1, 8)])
def test_the_remedy_puts_each_orientation_right_in_a_new_look(mirrored, quarters):
    footage = table(1, OTHER_COLORS, size=(60, 80))
    slipped = (footage.flip(3) if mirrored else footage).rot90(quarters, (2, 3))
    slips = slips_of(slipped)
    assert kinds(slips) == ["orientation"]
    assert th.equal(remedied(slipped, slips), footage)


def test_a_symmetric_scene_hides_a_mirror_and_leaves_two_remedies():
    seen, footage = (th.maximum(frames, frames.flip(3)) for frames in (SEEN, table(1)))
    assert slips_of(footage.flip(3), seen) == []
    (slip,) = slips_of(footage.flip(2), seen)
    assert slip.remedy == "frame = np.rot90(frame, 2)" and "frame[::-1]" in slip.finding


def test_single_frames_show_the_mirror_of_a_camera_that_travels():
    assert slips_of(travelling(1), travelling(0, 128)) == []
    assert [slip.remedy for slip in slips_of(travelling(1).flip(3), travelling(0, 128))] == ["frame = frame[:, ::-1]"]


@pytest.mark.parametrize(("width", "remedy"), [(96, "frame = frame[0:72, 12:84]"), (128, "frame = frame[0:72, 28:100]")])
def test_a_squeezed_picture_gets_its_exact_crop(width, remedy):
    assert [slip.remedy for slip in slips_of(table(1, OTHER_COLORS, size=(72, width), wide=width / 72))] == [remedy]


def test_a_wider_view_is_cut_down_and_a_tighter_one_cannot_be():
    wider = table(1, size=(90, 90), wide=1.5, tall=1.5)
    assert remedied(wider, slips_of(wider)).shape[2:] == pytest.approx((60, 60), abs=2)
    (slip,) = slips_of(table(1, wide=0.7, tall=0.7))
    assert slip.remedy.startswith("Crop less")


def test_the_remedies_of_several_slips_apply_in_turn():
    footage = table(1, size=(72, 96), wide=4 / 3)
    slipped = F.pad(footage.flip(1).rot90(1, (2, 3)), [12, 12])
    slips = slips_of(slipped)
    assert kinds(slips) == ["black bars", "orientation", "crop", "swapped red and blue"]
    assert th.equal(remedied(slipped, slips), footage[..., 12:84])


def test_bars_that_training_had_and_a_dark_scene_are_no_slip():
    assert slips_of(F.pad(table(1), [8, 8]), F.pad(SEEN, [8, 8])) == []
    assert slips_of(table(1, [(0.0, 0.0, 0.0), *COLORS[1:]])) == []


def test_red_and_blue_show_in_other_light_but_not_in_grey():
    assert kinds(slips_of(0.6 * table(1).flip(1) ** 1.2)) == ["swapped red and blue"]
    assert kinds(slips_of(table(1).mean(1, keepdim=True).flip(2), SEEN.mean(1, keepdim=True))) == ["orientation"]


def test_red_and_blue_are_told_by_what_moves_and_not_by_the_background():
    assert slips_of(table(1, [color[::-1] for color in COLORS[:4]] + COLORS[4:])) == []
    assert kinds(slips_of(table(1, OTHER_COLORS[:4] + COLORS[4:]).flip(1))) == ["swapped red and blue"]


def test_swapped_cameras_are_checked_against_the_right_one():
    seen, sizes = {"top": SEEN, "wrist": travelling(0, 128)}, {"top": (64, 64), "wrist": (64, 64)}
    assert find_slips(seen, {"top": table(1, OTHER_COLORS), "wrist": travelling(1)}, sizes) == []
    slips = find_slips(seen, {"top": travelling(1), "wrist": table(1).flip(2)}, sizes)
    assert [slip[:2] for slip in slips] == [("swapped cameras", "top"), ("swapped cameras", "wrist"), ("orientation", "wrist")]
    (slip,) = find_slips(seen, {"wrist": table(1)}, sizes)
    assert slip.remedy.endswith("as 'top'.")


def test_a_frozen_feed_is_found_across_a_new_key_frame():
    footage = table(1, n=90)[th.arange(90).clamp(max=39)]
    footage[60:] += 0.03 * th.randn(3, 64, 64, generator=th.Generator().manual_seed(0))
    (slip,) = slips_of(footage)
    assert slip.kind == "frozen feed" and "43% to 100%" in slip.finding
    assert kinds(slips_of(footage[40:60])) == ["frozen feed"]


def test_pauses_a_live_sensor_and_one_moving_pixel_are_not_frozen():
    still = table(1)[:1].repeat(60, 1, 1, 1)
    dotted = still.clone()
    dotted[range(60), :, 60, range(60)] += 0.1
    assert slips_of(dotted) == []
    assert slips_of(still + 0.005 * th.randn(still.shape, generator=th.Generator().manual_seed(0))) == []
    assert slips_of(th.cat([table(2), still[:20]])) == []
    assert slips_of(th.cat([table(2), still]), seen=th.cat([SEEN, still[:40]])) == []
