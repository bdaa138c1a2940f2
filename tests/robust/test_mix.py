import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.mix import Mix

CAMERA = spaces.Box(0, 255, (3, 32, 32), np.uint8)


def test_three_in_ten_samples_of_each_camera_get_one_change_alone_and_keep_those_that_are_certain():
    th.manual_seed(0)
    steps = [{"inversion": {"p": 0.999}}, {"blur": {"p": 0.999}}, {"noise": {"p": 0.999}}, "lighting"]
    mix = Mix(ObservationSpec.infer(spaces.Dict(front=CAMERA, wrist=CAMERA)), steps, 0, th.device("cpu"))
    cameras = mix.augmenter.by_image(mix.draws_for_repair(4000, repeat=2))
    assert len(cameras) == 2
    for _, image, draws in cameras:
        gets = th.stack([x[:, 0] < step.p for step, x in zip(image.steps, draws, strict=True)], dim=1)
        assert gets[:, 3].all() and th.equal(gets[::2], gets[1::2])
        is_alone = gets[:, :3].sum(1, keepdim=True) == 1
        assert (gets[:, :3] & is_alone).float().mean(0).tolist() == pytest.approx([0.1] * 3, abs=0.015)


def test_an_alignment_meets_most_moves_before_the_known_background_and_with_few_other_changes():
    th.manual_seed(0)
    steps = [{"camera": {"p": 0.45}}, {"one_of": {"augmentations": ["background"], "p": 0.999}}, {"noise": {"p": 0.5}}]
    mix = Mix(ObservationSpec.infer(spaces.Dict(front=CAMERA, wrist=CAMERA)), steps, 0, th.device("cpu"))
    for _, image, draws in mix.augmenter.by_image(mix.draws_for_alignment(20_000)):
        gets = th.stack([x[:, 0] < step.p for step, x in zip(image.steps, draws, strict=True)], dim=1)
        is_bare = ~gets[:, 1]
        assert is_bare.float().mean() == pytest.approx(0.35, abs=0.02)
        assert gets[is_bare].float().mean(0).tolist() == pytest.approx([0.6, 0, 0.15], abs=0.02)
        assert gets[~is_bare].float().mean(0).tolist() == pytest.approx([0.3, 1, 0.5], abs=0.02)


def test_a_still_scene_is_known_from_the_first_batch_on():
    th.manual_seed(0)
    frames = th.randint(200, (1, 3, 32, 32), dtype=th.uint8).repeat(40, 1, 1, 1)
    shares = []
    for learns in (False, True):
        mix = Mix(ObservationSpec.infer(CAMERA), {"background": {"min_share": 0.9}}, 0, th.device("cpu"))
        if learns:
            mix.learn_scenery(frames)
        shares.append(((mix.changed(frames, {}, 40) - frames.float()).abs() > 1).float().mean())
    assert shares[0] == 0 and shares[1] > 0.4


def test_a_still_scene_is_not_forgotten_over_frames_that_were_made_up():
    th.manual_seed(0)
    frames = th.randint(200, (1, 3, 32, 32), dtype=th.uint8).repeat(16, 1, 1, 1)
    mix = Mix(ObservationSpec.infer(CAMERA), {"background": {"min_share": 0.9}}, 0, th.device("cpu"))
    mix.learn_scenery(frames)
    with mix.keeping_scenery():
        for _ in range(30):
            mix.changed(th.randint_like(frames, 200), {}, 16)
    assert ((mix.changed(frames, {}, 16) - frames.float()).abs() > 1).float().mean() > 0.4
