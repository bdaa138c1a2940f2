import copy

import numpy as np
import pytest
import torch as th
import torch.nn.functional as F
from gymnasium import spaces
from PIL import Image
from stable_baselines3 import PPO, SAC

from sb3_visgen import VisGenExtractor
from sb3_visgen import augmentations as A
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.compose import build
from sb3_visgen.observations.spec import ObservationSpec
from tests.support.models import BUILT_IN, IMAGE, NoiseEnv, extractor_kwargs


def make(name, frame_channels=3, **options):
    return build({name: BUILT_IN[name] | options}, frame_channels, np.random.default_rng(0))[0]


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize(("channels", "width"), [(3, 20), (3, 60), (1, 20), (4, 20)])
def test_frames_change_alike_and_samples_differently(name, channels, width):
    x = th.rand(1, channels, 20, width).repeat(16, 3, 1, 1)
    before = x.clone()
    out = make(name, channels)(x)
    frames = out.unflatten(1, (3, channels))
    assert th.equal(x, before) and out.min() >= 0 and out.max() <= 1
    assert th.allclose(frames[:, 0], frames[:, 2], atol=1e-6) == (name not in ("shifted_overlay", "background", "noise"))
    assert (len(out.unique(dim=0)) > 1) == (name != "greyout")
    if name != "crop":
        assert out.shape == x.shape
        assert channels < 4 or th.equal(out[:, 3], x[:, 3]) == (name not in ("shift", "camera"))


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"crop", "greyout"}))
def test_probability_and_eval_mode(name):
    augmentation, x = make(name, p=0.3), th.rand(400, 3, 20, 20)
    assert (augmentation(x) != x).flatten(1).any(1).float().mean().item() == pytest.approx(0.3, abs=0.09)
    assert augmentation.eval()(x) is x


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"compose", "one_of"}))
def test_the_same_parameters_give_the_same_change_and_draw_nothing(name):
    augmentation, images = make(name), th.rand(8, 6, 20, 20)
    x = images if augmentation.geometric else images.unflatten(1, (2, 3))
    parameters = augmentation.parameters_from(augmentation.sample(8)[:, 1:], x)
    state, torch_state = augmentation.rng.bit_generator.state, th.get_rng_state()
    first, second = (augmentation.transform(x, parameters) for _ in range(2))
    assert th.equal(first, second) and not th.equal(first, x)
    assert augmentation.rng.bit_generator.state == state and th.equal(th.get_rng_state(), torch_state)


def test_an_augmenter_s_draws_repeat_a_change_over_a_run_of_rows():
    observed = ObservationSpec.infer(spaces.Box(0, 1, (3, 20, 20)))
    augmenter = ObservationAugmenter(observed, ["camera", "recolor"], np.random.default_rng(0))
    runs = augmenter(th.rand(1, 3, 20, 20).repeat(6, 1, 1, 1), augmenter.sample(3, repeat=2)).unflatten(0, (3, 2))
    th.testing.assert_close(runs[:, 0], runs[:, 1])
    assert len(runs[:, 0].unique(dim=0)) == 3


def test_an_augmenter_checks_the_colours_of_every_image():
    image, x = spaces.Box(0, 1, (3, 20, 20)), th.rand(2, 3, 20, 20)
    observed = ObservationSpec.infer(spaces.Dict(left=image, right=image))
    with pytest.raises(ValueError, match="right"):
        ObservationAugmenter(observed, "recolor", np.random.default_rng(0)).check({"left": x, "right": 255 * x})


@pytest.mark.parametrize("n_views", [1, 3])
def test_shift_is_pad_and_crop_of_each_camera(n_views):
    x = th.randint(256, (1, 6, 12, 36), dtype=th.uint8)
    padded = [F.pad(view, [2] * 4, mode="replicate") for view in x.chunk(n_views, dim=3)]
    width = 36 // n_views
    possible = th.cat([th.cat([p[..., i : i + 12, j : j + width] for p in padded], dim=3) for i in range(5) for j in range(5)])
    assert th.equal(make("shift", pad=2, n_views=n_views)(x.repeat(400, 1, 1, 1)).unique(dim=0), possible.unique(dim=0))


def test_crop_is_random_in_training_and_central_when_acting():
    x, crop = th.rand(1, 3, 20, 60), make("crop", n_views=3)
    assert len(crop(x.repeat(400, 1, 1, 1)).unique(dim=0)) == 25
    assert th.equal(crop.eval()(x), th.cat([view[..., 2:18, 2:18] for view in x.chunk(3, dim=3)], dim=3))


def test_convolution_has_standard_normal_kernels_and_a_sigmoid():
    impulse = th.zeros(500, 3, 5, 5)
    impulse[:, 1, 2, 2] = 1
    response = make("convolution")(impulse).logit()
    assert response[..., 1:4, 1:4].std().item() == pytest.approx(1, abs=0.03) and not response[..., 0, :].any()
    flat = make("convolution")(th.ones(2, 3, 5, 5))
    th.testing.assert_close(flat[..., 0, 0], flat[..., 2, 2])  # Replicate padding


def test_jitter_equals_torchvision(require):
    functional = require("torchvision.transforms.functional")
    x, jitter = th.rand(1, 3, 8, 8), make("color_jitter")
    expected = functional.adjust_saturation(functional.adjust_contrast(functional.adjust_brightness(x, 1.4), 0.7), 1.25)
    th.testing.assert_close(jitter(x, th.tensor([[0.0, 0.9, 0.2, 0.75]])), expected)


def test_greyout_inversion_and_cutout():
    x = th.rand(300, 3, 40, 40)
    th.testing.assert_close(A.Greyout().eval()(x), x.mean(1, keepdim=True).expand_as(x))
    assert th.equal(A.Inversion(p=1)(x), 1 - x)
    boxes = [len(image[0].unique()) - 1 for image in make("cutout")(th.zeros_like(x))]
    assert set(boxes) == set(range(6))


def test_overlay_blends_evenly_and_keeps_the_aspect_ratio(tmp_path):
    checks = (np.indices((128, 128)) // 4).sum(0) % 2
    Image.fromarray((255 * checks).astype(np.uint8)).save(tmp_path / "checks.png")
    out = make("overlay", folder=tmp_path)(th.full((4, 3, 60, 180), 0.4))
    assert out.min().item() == pytest.approx(0.2, abs=0.02) and out.max().item() == pytest.approx(0.7, abs=0.02)
    assert (out.diff(dim=2).abs().mean() / out.diff(dim=3).abs().mean()).item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "space",
    [spaces.Box(-1, 1, (20, 24, 3)), spaces.Box(0, 255, (2, 20, 24, 3), np.uint8), spaces.Box(0, 255, (20, 24), np.uint8)],
)
def test_observations_keep_their_layout_and_range(space):
    both = spaces.Dict(camera=space, joints=spaces.Box(-1, 1, (3,)))
    obs = {key: th.tensor(value[None]) for key, value in both.sample().items()}
    out = ObservationAugmenter(
        ObservationSpec.infer(both), [{"shift": {"pad": 0}}, {"inversion": {"p": 1}}], np.random.default_rng(0)
    )(obs)
    assert out["joints"] is obs["joints"]
    th.testing.assert_close(
        out["camera"], float(space.low.min() + space.high.max()) - obs["camera"].float(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("algo", [PPO, SAC])
def test_stock_algorithms_train_on_them_and_store_clean_observations(algo):
    env = NoiseEnv(spaces.Box(0, 255, (3, 40, 40), np.uint8), spaces.Box(-1, 1, (1,)))
    kwargs = extractor_kwargs(VisGenExtractor, augmentation=[{"crop": {"size": 36}}, "overlay", "cutout"], features_dim=8)
    sizes = dict(n_steps=8) if algo is PPO else dict(buffer_size=8, learning_starts=4)
    model = algo("CnnPolicy", env, policy_kwargs=kwargs, batch_size=8, seed=0, **sizes)
    passes = []
    for module in model.policy.modules():
        if isinstance(module, ObservationAugmenter):
            module.augmentations[1].register_forward_hook(lambda _, inputs, out: passes.append((out != inputs[0]).any()))
    model.learn(8)
    assert passes and all(passes)
    stored = (model.rollout_buffer if algo is PPO else model.replay_buffer).observations
    assert np.array_equal(stored[0].squeeze(), copy.deepcopy(env).reset(seed=0)[0])


@pytest.mark.parametrize(
    ("spec", "message"),
    [("fog", "shift, crop"), ({"shift": {"pda": 2}}, "pda"), ({"shift": 4}, "must be a dict"), ("crop", "size=84")],
)
def test_bad_specs(spec, message):
    with pytest.raises(ValueError, match=message):
        VisGenExtractor(IMAGE, augmentation=spec)
