"""The symptoms and estimates, for a repair whose faults are known."""

from functools import partial

import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from torch import nn

from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.camera_offset import CameraOffset
from sb3_visgen.robust.prognosis import prognose
from sb3_visgen.robust.symptoms import Symptoms, find_symptoms
from sb3_visgen.robust.tolerance import Tolerance

SIDE = 32
SPEC = ObservationSpec.infer(spaces.Box(0, 255, (3, SIDE, SIDE), np.uint8))
HEALTHY = Symptoms(gap=0, doubt=0, error=0, numbness=0, likeness=1, objects=1, is_continuous=True)


class Pointer(nn.Module):
    """Acts on the place of whatever is not black."""

    def forward(self, images):
        places = th.linspace(-1, 1, SIDE)
        return th.stack([images.sum((1, axis)) @ places for axis in (2, 3)], dim=1) / (255 * 64)


def scene(seed, stripe=0):
    """A red square, and a green stripe at the right edge."""
    frames = np.zeros((96, 3, SIDE, SIDE), np.uint8)
    for frame, (top, left) in zip(frames, np.random.default_rng(seed).integers(0, SIDE - 8, (96, 2)), strict=True):
        frame[0, top : top + 8, left : left + 8] = 255
    frames[:, 1, :, -2:] = stripe
    return frames


def symptoms_behind(repair, footage, offset=None):
    agent = as_agent(Pointer()).with_front_end(SPEC, align=False)
    agent.connect(SPEC)
    agent.front_end.repairs["observation"].repair = repair
    return find_symptoms(agent, SPEC, scene(0), footage, {"observation": offset})


def symptoms_of(footage, kept_of_colors):
    """With a repair that multiplies each colour."""
    return symptoms_behind(lambda colors: colors * th.tensor(kept_of_colors).view(3, 1, 1), footage)


def test_the_seen_look_keeps_everything():
    result = prognose(symptoms_of(scene(1), [1, 0, 0]))
    assert result.original.value == 1 and result.robust.value > 0.9 and result.robust.low > 0.7
    assert not result.doubts and not result.risks


def test_the_gap_is_the_error_of_the_original_in_units_of_its_spread():
    symptoms = symptoms_of(scene(1, stripe=255), [1, 0, 0])
    actions = Pointer()(th.tensor(scene(0)).float())
    error = th.linspace(-1, 1, SIDE)[-2:].mean()
    assert symptoms.gap == pytest.approx(float(error / th.cdist(actions, actions, p=1).mean()), rel=0.15)
    assert symptoms.doubt == 0
    result = prognose(symptoms)
    assert result.original.high < 0.5 < result.robust.value


def test_a_move_of_the_camera_counts_against_both_agents_if_the_front_end_does_not_undo_it():
    slight, clear = (symptoms_behind(lambda colors: colors, scene(1), CameraOffset(0, down, 0, 1)) for down in (0.03, 1 / 16))
    actions = Pointer()(th.tensor(scene(0)).float())
    assert slight.move == slight.move_left == clear.gap == clear.doubt == 0
    assert clear.move == clear.move_left == pytest.approx(float(4 / 31 / th.cdist(actions, actions, p=1).mean()), rel=0.2)
    missed, undone = prognose(clear), prognose(clear._replace(move_left=clear.move / 4))
    assert missed.original == undone.original and missed.robust.value < 0.85 < 0.95 < undone.robust.value
    assert missed.original.value < 0.85 and not undone.risks and "does not undo the camera's move" in missed.risks[0]


def test_a_repair_that_leaves_half_of_a_change_is_doubted():
    whole, half = (symptoms_of(scene(1, stripe=255), [1, green, 0]) for green in (0, 0.5))
    assert half.doubt == pytest.approx(whole.gap / 4, rel=0.01)
    assert prognose(half).robust.value < prognose(whole).robust.value


def test_a_repair_that_hides_the_object_in_part_of_the_place_is_caught_although_a_second_one_changes_nothing():
    def repair(colors, reach):
        """It takes away all green, and with it whatever is near."""
        green = F.max_pool2d(colors[:, :, 1], 2 * reach + 1, 1, reach)[:, :, None]
        return colors * (1 - green) * th.tensor([1, 0, 0]).view(3, 1, 1)

    careful, greedy = (symptoms_behind(partial(repair, reach=reach), scene(1, stripe=255)) for reach in (0, 12))
    assert careful.doubt == greedy.doubt == 0 and careful.error < 0.02 and greedy.error > 0.2
    assert prognose(greedy).robust.value < 0.85 < prognose(careful).robust.value


@pytest.mark.parametrize(
    ("footage", "words"),
    [
        (np.zeros_like(scene(1)), "too little of the task"),
        (np.random.default_rng(0).integers(0, 256, scene(1).shape, np.uint8), "too little of the task"),
        (scene(1)[:, ::-1].copy() | scene(1) // 2, "lack some of the task's objects"),
    ],
)
def test_footage_without_the_task_is_not_judged(footage, words):
    (doubt,) = prognose(symptoms_of(footage, [1, 1, 1])).doubts
    assert words in doubt


def test_an_object_that_comes_back_in_a_third_of_the_frames_lowers_the_range_although_no_action_shows_it():
    footage = scene(1)
    footage[32:, 1] = footage[32:, 0] // 2  # The square is orange.
    result = prognose(symptoms_of(footage, [1, 1, 1]))
    assert not result.doubts and result.robust.value > 0.9 and result.robust.low == pytest.approx(1 / 3, abs=0.01)
    assert result.risks == ("The repaired frames have only 33% of the colours of the task's objects.",)


@pytest.mark.parametrize("field", ["gap", "doubt", "error", "numbness"])
def test_no_symptom_raises_an_estimate(field):
    results = [prognose(HEALTHY._replace(**{field: size})) for size in np.linspace(0, 1, 6)]
    for estimates in ([result.original for result in results], [result.robust for result in results]):
        assert estimates == sorted(estimates, reverse=True)
        assert all(0 <= low <= value <= high <= 1 for value, low, high in estimates)
    assert (results[-1].original.value < 0.5) == (field != "error")
    assert (results[-1].robust.value < 0.5) == (field in ("doubt", "error"))


def test_an_agents_own_tolerance_moves_both_estimates_and_its_uncertainty_widens_them():
    symptoms = HEALTHY._replace(gap=0.4, doubt=0.05)
    tolerances = Tolerance(4.0, 0.0, 0.1), Tolerance(1.0, 0.0, 0.1), Tolerance(1.0, 0.5, 0.1), Tolerance(1.0, 0.0, 0.5)
    for strict, usual, floored, unsure in zip(*(prognose(symptoms, own)[:2] for own in tolerances), strict=True):
        assert strict.value < usual.value < floored.value and floored.value > 0.5
        assert unsure.value == usual.value and unsure.low < usual.low
