import numpy as np
import pytest
import torch as th

from sb3_visgen.augmentations import Camera, Clutter, Recolor
from sb3_visgen.augmentations.base import parts_of
from sb3_visgen.augmentations.compose import build
from sb3_visgen.augmentations.mixes import choose_mix, light_mix_against, mix_against, promised_changes, strengths_of

DEFAULT = dict.fromkeys(["color", "lighting", "background", "clutter", "noise"], 1)


@pytest.mark.parametrize(
    ("against", "expected"),
    [
        ("default", DEFAULT),
        (["camera", "color=0.5"], {"camera": 1, "color": 0.5}),
        (["color=0.3", "default", "camera"], DEFAULT | {"color": 0.3, "camera": 1}),
        ({"default": 0.5, "noise": 0, "clutter": 0}, {"color": 0.5, "lighting": 0.5, "background": 0.5}),
    ],
)
def test_kinds_replace_the_default_or_add_to_it(against, expected):
    assert strengths_of(against) == expected


@pytest.mark.parametrize(("against", "message"), [("colour=1", "'colour'"), ("color=much", "'much'"), ({"camera": 2}, "1.3")])
def test_a_wrong_kind_or_strength_is_named(against, message):
    with pytest.raises(ValueError, match=message):
        strengths_of(against)


@pytest.mark.parametrize("mix", [mix_against, light_mix_against])
def test_a_strength_means_the_same_in_both_mixes(mix):
    parts = parts_of(build(mix({"color": 0.4, "camera": 0.5}), 3, np.random.default_rng(0)))
    assert {part.strength for part in parts if isinstance(part, Recolor)} == {0.2}
    assert max(part.shift for part in parts if isinstance(part, Camera)) == 0.1


def largest_turn(spec):
    parts = parts_of(build(spec, 3, np.random.default_rng(0)))
    return max((part.rotation for part in parts if isinstance(part, Camera)), default=0)


@pytest.mark.parametrize("mix", [mix_against, light_mix_against])
@pytest.mark.parametrize(
    ("against", "aligns", "turn"),
    [
        (None, True, 6),
        (None, False, 0),
        ("default=0.5", True, 3),
        (["default", "bump=0"], True, 0),
        ("color", True, 0),
        ("bump", False, 6),
    ],
)
def test_the_default_has_a_bump_only_where_frames_can_be_moved_back(against, aligns, turn, mix):
    assert largest_turn(choose_mix(against, "auto", mix, aligns)) == turn


@pytest.mark.parametrize("mix", [mix_against, light_mix_against])
def test_the_moves_of_a_camera_take_the_place_of_a_bump(mix):
    assert mix(["bump", "camera"]) == mix("camera")


def test_a_copy_must_withstand_a_mild_move_if_a_bump_was_asked_for():
    assert "camera" in promised_changes("bump", "auto") - promised_changes("color", "auto")


def test_clutter_is_a_few_small_objects_that_stay_in_place():
    stacks = Clutter(rng=np.random.default_rng(0))(th.full((200, 6, 50, 100), -1.0))
    covered = (stacks[:, 0] >= 0).sum((1, 2))
    assert th.equal(stacks[:, :3], stacks[:, 3:])
    assert covered.max() <= 3 * 9**2 and 20 < covered.float().mean() < 60
