"""Backgrounds, camera moves and sensor faults."""

import av
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from PIL import Image
from scipy import fft, ndimage
from stable_baselines3 import PPO

from sb3_visgen import ConsistencyCallback, preview_augmentation
from sb3_visgen.augmentations import JPEG, Background, Blur, Camera, Noise
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.labels import ImageLabels
from sb3_visgen.observations.spec import ObservationSpec
from tests.support.models import NoiseEnv


def scene(n=200):
    """Two frames of sky, floor and a small object that moves, and where that object is."""
    frames = th.zeros(n, 2, 3, 32, 32)
    frames[..., :16, :], frames[..., 16:, :] = th.tensor([[0.4, 0.6, 0.9], [0.2, 0.2, 0.1]])[..., None, None]
    is_object = th.zeros(n, 2, 32, 32, dtype=th.bool)
    is_object[:, 0, 14:18, 4:6] = is_object[:, 1, 14:18, 20:22] = True
    frames.movedim(2, -1)[is_object] = th.tensor([0.9, 0.4, 0.1])
    return frames.flatten(1, 2), is_object


def changed(before, after):
    return (before != after).unflatten(1, (-1, 3)).any(2)


def test_large_surfaces_are_found_and_small_objects_stay():
    x, is_object = scene()
    replaced = changed(x, Background(rng=np.random.default_rng(0))(x))
    assert not replaced[is_object].any()
    shares = replaced.float().mean((1, 2, 3))
    assert (shares > 0.45).all() and (shares > 0.95).any()


def test_a_picture_without_large_surfaces_stays():
    x = th.rand(8, 3, 32, 32)
    assert th.equal(Background(min_share=0.3)(x), x)


@pytest.mark.parametrize("source", ["function", "planes", "channels_last", "info"])
def test_a_segmentation_decides_and_moves_with_the_image(source):
    x, is_object = scene(8)
    ids = 3 * is_object + 5 * (th.arange(32) < 16)[:, None] * ~is_object  # The sky is 5, and only it is replaced.
    mask = (lambda frames: 5 * (frames[:, 2] > 0.8)) if source == "function" else "ids"
    entries = {"image": x} | {"planes": {"ids": ids}, "channels_last": {"ids": ids.movedim(1, 3)}}.get(source, {})
    space = spaces.Dict({key: spaces.Box(0, 1, value.shape[1:]) for key, value in entries.items()})
    augmenter = ObservationAugmenter(
        ObservationSpec.infer(space), ["shift", Background(mask=mask, background_ids=[5])], np.random.default_rng(0)
    )
    draws = [step.sample(8) for step in augmenter.augmentations]
    out, (moved, backgrounds) = (call(entries, draws, {"ids": ids}) for call in (augmenter, ImageLabels(augmenter)))
    is_sky = moved["image"][:, 2::3] > 0.8
    assert not th.equal(moved["image"], x) and th.equal(changed(moved["image"], out["image"]), is_sky)
    assert th.equal(backgrounds["image"][:, :, 0] == 1, is_sky)
    if "ids" in entries:
        assert th.equal((out["ids"] if source == "planes" else out["ids"].movedim(3, 1)) == 5, is_sky)


MASKED = {"background": {"mask": "ids", "background_ids": [1], "max_images": 4}}


@pytest.mark.parametrize(
    "spec",
    [
        [{"shift": {"p": 0.5}}, MASKED],
        [{"one_of": [["shift", MASKED], [{"shift": {"pad": 8}}, MASKED]]}],
        [{"one_of": ["shift", {"inversion": {"p": 0}}]}, MASKED],
        [{"compose": {"augmentations": [{"crop": {"size": 24}}, {"inversion": {"p": 0}}], "p": 0.5}}, MASKED],
    ],
    ids=["some rows", "inside a choice", "after a choice", "after a crop"],
)
def test_a_mask_follows_its_image_through_combinations(spec):
    x, is_object = scene(16)
    observed = ObservationSpec.infer(spaces.Box(0, 1, x.shape[1:]))
    augmenter = ObservationAugmenter(observed, spec, np.random.default_rng(0), may_crop=True)
    draws, info = augmenter.sample(16), {"ids": ~is_object}
    moved, backgrounds = ImageLabels(augmenter)(x, draws, info)
    is_background = moved[:, ::3] < 0.8
    assert th.equal(changed(moved, augmenter(x, draws, info)), is_background)
    assert th.equal(next(iter(backgrounds.values()))[:, :, 0] == 1, is_background)


def test_a_background_that_names_a_segmentation_needs_a_mask():
    with pytest.raises(ValueError, match="needs a mask"):
        Background(mask="ids", max_images=4)(th.rand(2, 3, 16, 16))


def test_a_learner_reads_a_segmentation_from_the_observation_but_not_from_info():
    image = spaces.Box(0, 255, (36, 36, 3), np.uint8)
    env, callback = (
        NoiseEnv(spaces.Dict(image=image, ids=spaces.Box(0, 1, (36, 36), np.uint8))),
        {"background": {"mask": "ids"}},
    )
    model = PPO("MultiInputPolicy", env, n_steps=4, batch_size=4).learn(4, ConsistencyCallback(callback))
    assert model.logger.name_to_value["train/consistency_loss"] > 0
    with pytest.raises(ValueError, match="Only `robustify`"):
        PPO("CnnPolicy", NoiseEnv(), n_steps=4, batch_size=4).learn(4, ConsistencyCallback(callback))


def test_textures_come_from_the_user_s_photos_and_videos(tmp_path):
    Image.new("RGB", (50, 30), (255, 0, 0)).save(tmp_path / "red.png")
    with av.open(str(tmp_path / "green.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10, width=32, height=32)
        container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 32), (0, 255, 0)))) + stream.encode())
    background = Background(tmp_path)
    draws = background.sample(400)
    draws[:, [1, 8, 9]] = 0.99  # Opaque, at full brightness, and not as a negative
    colors = background(th.full((400, 3, 16, 16), 0.5), draws).mean((2, 3)).round().unique(dim=0)
    assert colors.tolist() == [[0, 1, 0], [1, 0, 0]]


def test_camera_moves_by_what_it_says():
    x = th.rand(1, 3, 20, 20)

    def moved(**draws):
        row = [0.0, *(draws.get(name, 0.5) for name in ("angle", "zoom", "right", "down")), 0.5, 0.5]
        return Camera(rotation=90, shift=0.25, zoom=1.0)(x, th.tensor([row]))

    th.testing.assert_close(moved(angle=1.0), x.rot90(1, (2, 3)), atol=1e-4, rtol=0)
    th.testing.assert_close(moved(right=1.0, down=0.0)[..., :15, 5:], x[..., 5:, :15], atol=1e-4, rtol=0)
    th.testing.assert_close(moved(zoom=0.0)[..., 5:15, 5:15], th.nn.functional.avg_pool2d(x, 2), atol=1e-4, rtol=0)


def test_a_rotation_keeps_distances_in_a_wide_image():
    x = th.zeros(1, 1, 21, 61)
    x[..., 10, 36] = 1
    assert Camera(90, 0, 0, 0)(x, th.ones(1, 7))[0, 0, 4, 30] == pytest.approx(1, abs=1e-3)


def test_blur_noise_and_jpeg_equal_their_formulas():
    x, strongest = th.rand(1, 1, 40, 40), th.ones(1, 3)
    blurred = Blur(frame_channels=1)(x, strongest)[0, 0]
    np.testing.assert_allclose(blurred[5:-5, 5:-5], ndimage.gaussian_filter(x[0, 0], 1.0)[5:-5, 5:-5], atol=1e-3)
    assert Noise(frame_channels=1)(0 * x + 0.5, strongest).std() == pytest.approx(0.15, abs=0.01)
    steps = 0.08 * (1 + 0.6 * np.add.outer(range(8), range(8)))
    block = fft.idctn((fft.dctn(x[0, 0, 8:16, :8].numpy(), norm="ortho") / steps).round() * steps, norm="ortho")
    np.testing.assert_allclose(JPEG(frame_channels=1)(x, strongest)[0, 0, 8:16, :8], block.clip(0, 1), atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"augmentation": {"crop": {"size": 40}}}, {"against": "camera"}], ids=str)
def test_a_preview_shows_the_frame_its_mask_and_changed_versions(options):
    picture = np.asarray(preview_augmentation("VisGen/Collect-v0", n_frames=1, **options))
    frame, mask, *versions = (picture[26:154, 6 + 134 * column : 134 + 134 * column] for column in range(9))
    assert frame[64, 64].tolist() == [178, 128, 76] and mask[64, 64].min() == 255 and 0 < mask.mean() < 200
    assert len({version.tobytes() for version in versions}) >= 4


@pytest.mark.parametrize("noise", [0, 4 / 255])
def test_a_still_scene_of_many_colours_is_learned_from_the_training_frames(noise):
    def frames():
        x, places = (still + noise * th.randn(16, 3, 24, 24)).clamp(0, 1), th.randint(24, (16,))
        x[range(16), :, 5, places] = 1.0
        return x

    still, background = 0.8 * th.rand(1, 3, 24, 24), Background(min_share=0.5, rng=np.random.default_rng(0))
    for count in range(70):
        assert count > 60 or th.equal(background(x := frames()), x)
        background.observe(frames())
    replaced = changed(x := frames(), background(x))[:, 0]
    assert not replaced[x[:, 0] == 1].any() and replaced.float().mean((1, 2)).max() > 0.95


def test_a_road_and_its_verge_are_never_both_replaced():
    x = th.tensor([0.4, 0.8, 0.4])[:, None, None].repeat(200, 1, 32, 32)
    for row, left in enumerate(np.random.default_rng(0).integers(20, size=200)):
        x[row, 1, :, left : left + 12] = 0.4
    shares = changed(x, Background(rng=np.random.default_rng(0))(x)).float().mean((1, 2, 3))
    assert shares.min() > 0.3 and (shares > 0.9).float().mean() < 0.05
