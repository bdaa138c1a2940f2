"""Layouts, types and ranges, and depth and segmentations beside colour, in extractors and augmentations."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common.preprocessing import preprocess_obs

from sb3_visgen import DrQv2, EpisodeAugmentationCallback, FrontEndExtractor, RandomNetworkExtractor, VisGenExtractor
from sb3_visgen.augmentations import Augmentation, Camera, Transform
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.mixes import CHANGES, mix_against
from sb3_visgen.observations.entries import map_entries, to_entries, to_tensors
from sb3_visgen.observations.spec import ObservationSpec
from tests.support.models import BUILT_IN, NoiseEnv, extractor_kwargs, pixel_model
from tests.support.observations import HEIGHT, WIDTH, StillEnv, scene

SEEDS = range(70)
INVERT = {"inversion": {"p": 1}}
RGB, DEPTH = spaces.Box(0, 255, (3, 20, 20), np.uint8), spaces.Box(0, np.inf, (1, 20, 20))


def batch(observation, n=1):
    return map_entries(lambda x: th.as_tensor(np.stack([x] * n)), observation)


def augment(space, spec, observations, **options):
    observed = ObservationSpec.infer(space, **options.pop("layout", {}))
    return ObservationAugmenter(observed, spec, np.random.default_rng(0), **options)(observations)


def shift_of(changed, clean, tolerance):
    """Which of the windows of the padded frames it is."""
    padded = np.pad(clean, [(0, 0), (0, 0), (4, 4), (4, 4)], "edge")
    (found,) = [
        (top, left)
        for top, left in np.ndindex(9, 9)
        if np.abs(padded[..., top : top + HEIGHT, left : left + WIDTH] - changed).max() <= tolerance
    ]
    return found


def assert_inverted_and_moved_together(case, entries):
    (camera, colors), *others = case.frames.items()
    black, white = case.color_range
    shift = shift_of((case.to_frames(camera, entries[camera]) - black) / (white - black), 1 - colors, 1e-5)
    assert [shift_of(case.to_frames(key, entries[key]), frames, 0) for key, frames in others] == [shift] * len(others)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_only_colour_is_recoloured_and_all_moves_together(seed):
    case = scene(seed)
    observations = batch(case.whole(case.observation), 2)
    out = to_entries(augment(case.space, [INVERT, "shift"], observations, layout=case.layout))
    for row in range(2):
        assert_inverted_and_moved_together(case, {key: x[row] for key, x in out.items()})
    if case.needs_range:
        with pytest.raises(ValueError, match="`value_range`"):
            augment(case.space, INVERT, observations, layout=case.layout | {"value_range": None})


@pytest.mark.parametrize("seed", SEEDS)
def test_an_extractor_s_networks_get_the_frames(seed):
    case, seen = scene(seed), []
    extractor = VisGenExtractor(case.space, "drqv2", 4, augmentation=INVERT, **case.layout)
    for encoder in extractor.encoders:
        encoder.input.register_forward_hook(lambda module, _, planes: seen.append((module.shape.key, planes)))
    observations = preprocess_obs(batch(case.whole(case.observation)), case.space)
    assert extractor(observations).isfinite().all() and extractor.eval()(observations).isfinite().all()
    training, acting = dict(seen[: len(case.frames)]), dict(seen[len(case.frames) :])
    (camera, colors), *others = case.frames.items()
    low = -1 if case.color_range == (-1, 1) else 0  # Signed images are taken to be normalised already.
    for planes, expected in [(acting, colors), (training, 1 - colors)]:
        np.testing.assert_allclose(planes[camera].reshape(colors.shape), low + (1 - low) * expected, atol=1e-5)
    for key, frames in others:
        assert th.equal(training[key], acting[key])
        np.testing.assert_allclose(acting[key].reshape(frames.shape) / acting[key].max(), frames / frames.max(), atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS[:35:3])
def test_an_episode_s_augmentation_reaches_the_rollout(seed):
    case = scene(seed)
    env = StillEnv(case.space, case.whole(case.observation))
    small = extractor_kwargs(VisGenExtractor, backbone="drqv2", features_dim=4)
    model = A2C("MultiInputPolicy" if "camera" in case.frames else "MlpPolicy", env, 1e-9, 2, policy_kwargs=small)
    model.learn(2, EpisodeAugmentationCallback([INVERT, "shift"], **case.layout))
    stored = {key: x[0] for key, x in to_entries(model.rollout_buffer.observations).items()}
    transposed = {key: x if x.shape == case.observation[key].shape else np.moveaxis(x, 0, -1) for key, x in stored.items()}
    assert_inverted_and_moved_together(case, transposed)


@pytest.mark.parametrize("spec", [*({name: options} for name, options in BUILT_IN.items()), mix_against(CHANGES)], ids=str)
@pytest.mark.slow
def test_no_augmentation_invents_a_depth_or_an_id(spec):
    depth = th.arange(400.0).view(1, 1, 20, 20).repeat(16, 1, 1, 1)
    depth[:, :, 5:9] = th.inf
    ids = depth.nan_to_num(posinf=500).long()
    rgb = th.randint(256, (16, 3, 20, 20), dtype=th.uint8)
    rgbd = spaces.Box(0, np.concatenate([RGB.high, DEPTH.high]).astype(np.float32))
    space = spaces.Dict(rgb=RGB, depth=DEPTH, ids=spaces.Box(0, 500, (1, 20, 20), np.int64), joined=rgbd)
    out = augment(space, spec, dict(rgb=rgb, depth=depth, ids=ids, joined=th.cat([rgb, depth], 1)), may_crop=True)
    assert th.isin(out["depth"], depth).all() and not th.equal(out["rgb"].float(), rgb.float())
    assert th.equal(out["depth"], out["joined"][:, 3:]) and th.equal(out["depth"].nan_to_num(posinf=500), out["ids"])
    assert th.equal(out["depth"], depth) != any(name in str(spec) for name in ("'shift'", "crop", "camera"))


class Flip(Augmentation):
    geometric, n_draws = True, 1

    def transform(self, x, draws):
        return th.where(draws[:, :, None, None] < 0.5, x.flip(3), x)


@pytest.mark.parametrize(
    "move",
    [Flip(), Transform(lambda x: x.roll(int(th.randint(1, 9, ())), 3), per_sample=True, geometric=True)],
    ids=["class", "function"],
)
def test_a_user_s_movement_inside_a_choice_takes_depth_along(move):
    rgb = th.randint(256, (32, 1, 20, 20), dtype=th.uint8).expand(-1, 3, -1, -1)
    spec = {"one_of": ["greyout", ["greyout", move]]}
    out = augment(spaces.Dict(rgb=RGB, depth=DEPTH), spec, dict(rgb=rgb, depth=rgb[:, :1].float()))
    th.testing.assert_close(out["rgb"][:, :1], out["depth"], atol=1e-3, rtol=0)
    assert 0 < (out["depth"] != rgb[:, :1]).flatten(1).any(1).sum() < 32


def test_cameras_without_depth_move_each_on_its_own():
    rgb = th.randint(256, (8, *RGB.shape), dtype=th.uint8)
    out = augment(spaces.Dict(left=RGB, right=RGB), "shift", dict(left=rgb, right=rgb))
    assert not th.equal(out["left"], out["right"])


def test_drq_shifts_sixteen_bit_depth_with_its_image():
    space = spaces.Dict(rgb=RGB, depth=spaces.Box(0, 65535, (1, 20, 20), np.uint16))
    model = pixel_model(DrQv2, space, strong_augmentation="convolution").learn(16)
    rgb = th.randint(256, (8, *RGB.shape), dtype=th.uint8)
    out = model.policy.augmenter.train()(dict(rgb=rgb, depth=rgb[:, :1].to(th.uint16)))
    assert model._n_updates and th.equal(out["rgb"][:, :1].float(), out["depth"]) and not th.equal(out["rgb"], rgb)


def test_a_depth_camera_s_gaps_count_as_zero_but_nan_in_colour_is_not_hidden():
    extractor = VisGenExtractor(spaces.Dict(rgb=RGB, depth=DEPTH), "drqv2").eval()
    rgb, depth = th.rand(1, *RGB.shape).expand(3, -1, -1, -1), th.ones(3, *DEPTH.shape)
    depth[:, 0, 3, 3] = th.tensor([0, th.inf, th.nan])
    features = extractor(dict(rgb=rgb, depth=depth))
    th.testing.assert_close(features, features[:1].expand(3, -1))
    assert extractor(dict(rgb=rgb * th.nan, depth=depth)).isnan().all()


def test_the_random_layer_is_for_colour_if_there_is_any():
    both, alone = (RandomNetworkExtractor(space, "drqv2") for space in (spaces.Dict(depth=DEPTH, rgb=RGB), DEPTH))
    assert [encoder.random_layer is None for encoder in (*both.encoders, *alone.encoders)] == [True, False, False]


def test_colour_changes_on_depth_alone_say_that_they_do_nothing():
    depth = th.rand(2, *DEPTH.shape)
    with pytest.warns(UserWarning, match="nothing to change.*'observation' as depth.*`depth_keys`"):
        assert th.equal(augment(DEPTH, INVERT, depth), depth)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Box(0, 1, RGB.shape), 255, "between 0 and 1, but go from 0 to 255. Set `value_range`"),
        (spaces.Box(0, 1, RGB.shape), -1, "from -1 to 0"),
        (spaces.Box(0, 1, RGB.shape), np.nan, "hold NaN"),
        (RGB, 255, "`normalize_images`"),
    ],
)
def test_colours_outside_their_range_are_refused_and_not_flattened(space, value, message):
    extractor, images = VisGenExtractor(space, "drqv2", augmentation="lighting"), th.zeros(2, *RGB.shape)
    assert extractor(images + 1.2).isfinite().all(), "Noise may overshoot."
    images[0, 0, 0, 0] = value
    with pytest.raises(ValueError, match=message):
        extractor(images)


def test_colours_that_fill_a_sliver_of_their_range_are_refused():
    with pytest.raises(ValueError, match=r"between 0 and 1.*`value_range`"):
        augment(spaces.Box(0, 255, RGB.shape), INVERT, th.rand(2, *RGB.shape))


@pytest.mark.parametrize("shape", [(3, 7, 7), (7, 7, 3), (7, 7)])
def test_a_small_image_is_not_flattened_in_silence(shape, recwarn):
    space = spaces.Box(0, 255, shape, np.uint8)
    assert len(VisGenExtractor(space, "impala", image_keys=["observation"]).encoders) == 1
    assert not VisGenExtractor(space, image_keys=[]).encoders and not VisGenExtractor(spaces.Box(0, 1, (4, 9))).encoders
    assert not recwarn
    with pytest.warns(UserWarning, match="'observation'.*no convolutions.*`image_keys`"):
        assert not VisGenExtractor(space, "impala").encoders, "Saved agents have the MLP."


def test_saved_agents_keep_their_weights_and_outputs_whatever_is_guessed():
    space = spaces.Dict(rgb=RGB, depth=spaces.Box(0, 10, (1, 20, 20)))
    options = dict(backbone="drqv2", augmentation=[{"crop": {"size": 16}}, "greyout"])
    guessed, as_colour = VisGenExtractor(space, **options).eval(), VisGenExtractor(space, depth_keys=[], **options).eval()
    guessed.load_state_dict(as_colour.state_dict())
    observations = preprocess_obs(batch(space.sample()), space)
    th.testing.assert_close(guessed(observations), as_colour(observations))
    assert FrontEndExtractor(space, VisGenExtractor, **options).image_keys == list(space)
    assert FrontEndExtractor(space, VisGenExtractor, observation_layout={}, **options).image_keys == ["rgb"]


def test_a_spec_s_classes_are_made_once():
    made = []

    class Counted(Flip):
        def __init__(self):
            super().__init__()
            made.append(self)

    ObservationAugmenter(ObservationSpec.infer(spaces.Dict(rgb=RGB, depth=DEPTH)), Counted, np.random.default_rng(0))
    assert len(made) == 1


@pytest.mark.slow
def test_an_episode_s_augmentation_trains_a_compiled_policy_as_a_plain_one():
    def train(wrap):
        model = A2C("CnnPolicy", NoiseEnv(), seed=0, policy_kwargs=extractor_kwargs(VisGenExtractor, features_dim=4))
        model.policy = wrap(policy := model.policy)
        model.learn(10, EpisodeAugmentationCallback("recolor"))
        return policy.parameters_to_vector()

    np.testing.assert_allclose(train(lambda policy: th.compile(policy, backend="eager")), train(lambda x: x), atol=1e-6)


@pytest.mark.parametrize("keeps_values", [False, True])
def test_a_camera_moves_alike_on_a_device_without_border_padding(keeps_values, monkeypatch):
    camera, images = Camera(rotation=90, shift=0.4), th.rand(8, 3, 12, 20)
    camera.keeps_values, draws = keeps_values, camera.sample(8)
    expected = camera(images, draws)
    monkeypatch.setattr("sb3_visgen.augmentations.geometric._pads_borders", lambda device: False)
    th.testing.assert_close(camera(images, draws), expected)


def test_no_float64_is_moved_to_the_device():
    tensors = to_tensors({dtype: np.ones(2, dtype) for dtype in ("uint8", "uint16", "float64")}, th.device("meta"))
    assert [x.dtype for x in tensors.values()] == [th.uint8, th.float32, th.float32]


def test_an_extractor_warns_that_sb3_has_transposed_the_image():
    with pytest.warns(UserWarning, match="SB3 has put the channels of 'observation' first"):
        VisGenExtractor(RGB, "impala", channels_first=False)
