import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust import Batch, FrameSource
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.agreement import Agreement
from sb3_visgen.robust.mix import Mix


class Shades(FrameSource):
    """Frames of one shade each, between 0.3 and 0.7."""

    observation_space = spaces.Box(0, 1, (3, 16, 16))

    def sample(self, n, window):
        return Batch((0.3 + 0.4 * th.rand(n, 1, 1, 1)).expand(-1, 3, 16, 16))


class Meter(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.read = read

    def forward(self, images):
        return self.read(images)[:, None] - 0.5


def verdicts(teacher, student):
    th.manual_seed(0)
    mix = Mix(ObservationSpec.infer(Shades.observation_space), "recolor", 0, th.device("cpu"))
    return Agreement(as_agent(Meter(teacher)), as_agent(Meter(student)), Shades(), mix, 8, 64, seed=0).verdicts()


def mean(images):
    return images.mean((1, 2, 3))


def test_an_error_is_measured_against_the_distance_between_two_states():
    # Two uniform numbers are a third of their range apart, on average.
    found = verdicts(mean, lambda images: mean(images) + 0.04)["unchanged"]
    assert (found.teacher, found.copy) == (1, pytest.approx(1 - 0.04 / (0.4 / 3), abs=0.03))


def test_a_student_that_is_frail_under_one_kind_of_change_is_behind_under_that_one():
    found = verdicts(mean, lambda images: images[:, :, 8, 8].mean(1))
    assert found["noise"].fall - found["noise"].margin > 0.05
    assert np.allclose([found[kind].fall for kind in ("unchanged", "blur", "color", "camera")], 0, atol=0.01)


def test_a_slight_difference_from_a_teacher_that_hardly_varies_is_no_fall():
    assert verdicts(lambda images: 1e-4 * mean(images), lambda images: 1e-3 * mean(images))["unchanged"].copy > 0.95
