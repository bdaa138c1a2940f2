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


class Grey(Shades):
    def sample(self, n, window):
        return Batch(th.full((n, 3, 16, 16), 0.3))


def painting(shade, read=mean):
    """An agent whose front end paints every frame in one shade."""
    agent = as_agent(Meter(read)).with_front_end(ObservationSpec.infer(Shades.observation_space), align=False)
    agent.model.front_end.repairs[0].repair = lambda colors: th.full_like(colors, shade)
    return agent


def threshold(teacher, student, monkeypatch):
    """Half of the frames that are tried are unchanged, and the others are up to 0.6 brighter."""
    th.manual_seed(0)
    monkeypatch.setattr("sb3_visgen.robust.agreement.MILD_CHANGES", {})
    spec = ObservationSpec.infer(Shades.observation_space)
    mix = Mix(spec, lambda images: images + 0.6 * th.rand(len(images), 1, 1, 1), 0, th.device("cpu"))
    Agreement(teacher, student, Grey(), mix, 8, 64, seed=0).choose_familiar_change()
    return student.model.front_end.repairs[0].familiar_change[0].item()


def test_changed_frames_are_still_repaired_if_the_teacher_has_a_slightly_better_front_end(monkeypatch):
    assert threshold(painting(0.3), painting(0.29), monkeypatch) < 0.03


def test_frames_pass_up_to_the_change_that_spares_most_of_what_a_harmful_repair_costs(monkeypatch):
    def is_dark(images):
        return (mean(images) < 0.28).float()

    # Four fifths of all frames are at most 0.36 brighter than the source's.
    assert threshold(as_agent(Meter(is_dark)), painting(0.25, is_dark), monkeypatch) == pytest.approx(0.41, abs=0.05)


def test_a_move_that_is_wrongly_found_in_known_frames_is_ignored_and_a_larger_one_is_not():
    th.manual_seed(0)
    spec = ObservationSpec.infer(Shades.observation_space)
    student = as_agent(Meter(mean)).with_front_end(spec, align=True)
    repair = student.model.front_end.repairs[0]

    def estimate(colors):
        """No move up to a shade of 0.65, and from there on one that reaches 0.1 in the brightest known frames."""
        right = (2 * (mean(colors) - 0.65)).clamp(min=0)
        return [th.stack([th.ones_like(right), 0 * right, right, 0 * right], dim=1)]

    repair.repair, repair.alignment.forward = lambda colors: colors, estimate
    mix = Mix(spec, "recolor", 0, th.device("cpu"))
    Agreement(as_agent(Meter(mean)), student, Shades(), mix, 8, 64, seed=0).choose_familiar_change()
    shades = th.tensor([0.5, 0.7, 0.8]).view(3, 1, 1, 1, 1).expand(-1, 1, 3, 16, 16)
    assert repair.pose(shades)[:, 2].tolist() == pytest.approx([0, 0, 0.3], abs=1e-5)
