"""The previews for any frames and any agent."""

from functools import partial

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_visgen import DrQv2, preview_augmentation, preview_repair, robustify
from sb3_visgen.distillation import preview
from tests.support.models import IMAGE, pixel_model
from tests.support.observations import StillEnv
from tests.support.recordings import QUICK, Net, frames, with_front_end, write_video

FRAMES = frames()
PICTURES = FRAMES.transpose(0, 2, 3, 1)


@pytest.fixture
def rows(monkeypatch):
    """Makes a preview return its rows of captions and pictures."""
    monkeypatch.setattr(preview, "captioned_grid", lambda rows, height: rows)


def still():
    return StillEnv(IMAGE, FRAMES[0])


@pytest.mark.parametrize("make", [lambda: None, Net, lambda: lambda images: images, lambda: PPO("CnnPolicy", still()).policy])
def test_augmentations_of_recordings_and_of_an_env(make, rows):
    first, last = preview_augmentation(FRAMES, model=make(), n_frames=2)
    assert np.array_equal(first[0][1], PICTURES[0]) and np.array_equal(last[0][1], PICTURES[-1])
    assert any(not np.array_equal(picture, PICTURES[0]) for caption, picture in first if caption == "augmented")
    ((shown, *_),) = preview_augmentation(still, model=make(), n_frames=1)
    assert np.array_equal(shown[1], PICTURES[0])


@pytest.mark.parametrize("source", [FRAMES, still])
@pytest.mark.parametrize("make", [Net, lambda: lambda images: images, lambda: PPO("CnnPolicy", still())])
def test_the_repair_is_the_front_ends(make, source, rows):
    robust = with_front_end(make())
    (row,) = preview_repair(robust, source, n_frames=1)
    assert [caption for caption, _ in row] == ["observation", "repaired", "augmented", "repaired"]
    images = th.tensor(FRAMES[:1]).float()
    is_sb3 = isinstance(robust, PPO)
    repaired = 255 * robust.policy.features_extractor.front_ends[0](images / 255) if is_sb3 else robust.front_end(images)
    assert np.array_equal(row[0][1], PICTURES[0])
    np.testing.assert_allclose(row[1][1], repaired[0].detach().movedim(0, 2), atol=0.51)


def test_a_video_of_a_new_place_is_brought_to_a_modules_front_end(tmp_path, rows):
    robust = robustify(Net(), FRAMES / 255, front_end=True, **QUICK)
    video = write_video(tmp_path / "lab.mp4", np.full((3, 48, 64, 3), 100, np.uint8))
    shown = preview_repair(robust, video, None)
    assert [len(row) for row in shown] == [2] * 3 and shown[0][0][1].shape == (36, 36, 3)
    np.testing.assert_allclose(shown[0][0][1], 100, atol=3)


def test_standardised_images_are_shown_in_their_colours(rows):
    venv = VecNormalize(DummyVecEnv([still]), training=False)
    venv.obs_rms.mean, venv.obs_rms.var = venv.obs_rms.mean + 100, venv.obs_rms.var * 900
    robust = robustify(PPO("CnnPolicy", venv, policy_kwargs={"normalize_images": False}), FRAMES, front_end=True, **QUICK)
    assert np.array_equal(preview_repair(robust, FRAMES)[0][0][1], PICTURES[0])


def test_an_agent_that_crops_shows_its_crop(rows):
    recordings = frames(shape=(3, 44, 44))
    robust = robustify(pixel_model(DrQv2, augmentation={"crop": {"size": 22}}), recordings, front_end=True, **QUICK)
    assert np.array_equal(preview_repair(robust, recordings)[0][0][1], recordings[0, :, 11:33, 11:33].transpose(1, 2, 0))


@pytest.mark.parametrize(("has_depth", "against"), [(False, None), (True, None), (False, "default")])
def test_the_default_mix_is_that_of_robustify(has_depth, against, rows):
    recordings = {"rgb": FRAMES} | ({"depth": FRAMES[:, :1] / 9} if has_depth else {})
    robust = robustify(lambda images: images["rgb"].mean((2, 3)), recordings, **QUICK)
    assert (robust.front_end.repairs[0].alignment is None) == has_depth
    kinds = ["color", "lighting", "background", "clutter", "noise", *([] if has_depth else ["bump"])]
    for draw in (preview_augmentation, partial(preview_repair, robust)):
        np.testing.assert_equal(draw(recordings, against=against), draw(recordings, against=kinds))


def test_the_picture_and_an_agent_without_a_front_end():
    assert preview_repair(with_front_end(Net()), FRAMES, n_frames=2).size > (4 * 128, 2 * 128)
    with pytest.raises(ValueError, match="has no front end"):
        preview_repair(Net(), FRAMES)
