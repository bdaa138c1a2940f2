import inspect
import json

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_visgen import (
    CNSNExtractor,
    EpisodeAugmentationCallback,
    RandomNetworkExtractor,
    VisGenExtractor,
    preview_augmentation,
    robustify,
)
from sb3_visgen.adapters.specs import model_spec
from sb3_visgen.observations.color_check import ColorCheck
from sb3_visgen.observations.image import ImageSpec
from sb3_visgen.observations.options import LAYOUT_OPTIONS
from sb3_visgen.observations.spec import ObservationSpec
from tests.support.models import IMAGE, NoiseEnv, extractor_kwargs
from tests.support.observations import scene


def box(high=255, channels=1, dtype=np.uint8, low=0):
    return spaces.Box(low, np.broadcast_to(high, (20, 20, channels)).astype(dtype), dtype=dtype)


@pytest.mark.parametrize(
    ("key", "entry", "kind", "n_colors", "n_frames"),
    [
        ("front", box(channels=6), "color", 3, 2),
        ("front", box(), "color", 1, 1),
        ("front", box(1, dtype=np.float32), "color", 1, 1),
        ("front", box(10, dtype=np.float32, low=-10), "color", 1, 1),
        ("front", box(np.inf, 3, np.float32), "color", 3, 1),
        ("front", box(np.inf, 2, np.float32), "depth", 0, 2),
        ("front", box(10, dtype=np.float32), "depth", 0, 1),
        ("front", box(65535, dtype=np.uint16), "depth", 0, 1),
        ("front", box(40, dtype=np.int32), "segmentation", 0, 1),
        ("front", box([1, 1, 1, 9] * 3, 12, np.float32), "color", 3, 3),
        ("wrist_rgbd", box(channels=4), "color", 3, 1),
        ("wristDepth", box(channels=3), "depth", 0, 3),
        ("distance_to_image_plane", box(np.inf, 1, np.float32, -np.inf), "depth", 0, 1),
        ("depth_camera_rgb", box(channels=3), "color", 3, 1),
        ("rgb_camera/depth", box(), "depth", 0, 1),
        ("instance_segmentation", box(channels=3), "segmentation", 0, 3),
        ("agentview_seg", box(), "segmentation", 0, 1),
        ("masked_view", box(), "color", 1, 1),
        ("asteroids", box(), "color", 1, 1),
    ],
)
def test_what_an_image_is_taken_for(key, entry, kind, n_colors, n_frames):
    shape = ObservationSpec.infer(spaces.Dict({key: entry})).images[key]
    assert (shape.kind, shape.n_colors, shape.n_frames) == (kind, n_colors, n_frames)


CAMERA = spaces.Dict(rgb=box(channels=6), depth=box(np.inf, 2, np.float32), thermal=box(4000, 2, np.uint16))


@pytest.mark.parametrize(
    ("layout", "kinds"),
    [
        ({}, {"rgb": "color", "depth": "depth", "thermal": "depth"}),
        ({"frame_channels": 3, "value_range": (0, 200)}, {"rgb": "color", "depth": "depth", "thermal": "depth"}),
        ({"depth_keys": "depth"}, {"rgb": "color", "depth": "depth", "thermal": "color"}),
        ({"value_range": {"thermal": (0, 900)}}, {"rgb": "color", "depth": "depth", "thermal": "color"}),
        ({"segmentation_keys": ["rgb"]}, {"rgb": "segmentation", "depth": "depth", "thermal": "depth"}),
        ({"image_keys": ["rgb"], "depth_keys": ["depth"]}, {"rgb": "color", "depth": "depth"}),
    ],
)
def test_what_the_user_says_beats_the_guess(layout, kinds):
    assert {key: shape.kind for key, shape in ObservationSpec.infer(CAMERA, **layout).images.items()} == kinds


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"depth_keys": ["dept"]}, "'dept'.*rgb, depth"),
        ({"value_range": {"rbg": (0, 1)}}, "'rbg'"),
        ({"depth_keys": ["depth"], "segmentation_keys": ["depth"]}, "in both"),
        ({"value_range": (1, 0)}, "`value_range`"),
        ({"value_range": 255}, "`value_range`"),
        ({"value_range": (0, np.inf)}, "`value_range`"),
        ({"channels_first": "false"}, "True or False"),
        ({"frame_channels": 4}, "does not divide the 6 channels of 'rgb'"),
        ({"frame_channels": "3"}, "must be an integer"),
    ],
)
def test_a_wrong_description_is_refused(layout, message):
    with pytest.raises(ValueError, match=message):
        ObservationSpec.infer(CAMERA, **layout)


def test_every_call_takes_every_option_and_no_other():
    for extractor in (VisGenExtractor, CNSNExtractor, RandomNetworkExtractor):
        assert set(LAYOUT_OPTIONS) <= set(inspect.signature(extractor).parameters)
    model = PPO("CnnPolicy", NoiseEnv())
    for call in (lambda **x: robustify(model, NoiseEnv(), **x), lambda **x: preview_augmentation(NoiseEnv(), **x)):
        with pytest.raises(TypeError, match="'depth_key'"):
            call(depth_key=[])
    with pytest.raises(TypeError, match="'depth_key'"):
        EpisodeAugmentationCallback("shift", depth_key=[])


def test_a_call_beats_the_model_s_description_which_beats_its_extractor_s():
    kwargs = extractor_kwargs(VisGenExtractor, frame_channels=1, channels_first=True, depth_keys=[], features_dim=4)
    model = PPO("CnnPolicy", NoiseEnv(IMAGE), policy_kwargs=kwargs)
    model.observation_layout = {"frame_channels": 3, "value_range": (0, 9)}
    image = model_spec(model, {"value_range": (0, 99), "depth_keys": None}).images["observation"]
    assert (image.frame_channels, image.value_range) == (3, (0, 99))
    assert model_spec(model).images["observation"].value_range == (0, 9)
    del model.observation_layout
    assert model_spec(model).images["observation"].frame_channels == 1


@pytest.mark.parametrize("seed", range(35))
def test_a_spec_s_options_are_plain_data_that_give_it_again(seed):
    case = scene(seed)
    spec = ObservationSpec.infer(case.space, **case.layout)
    options = json.loads(json.dumps(spec.options()))
    assert options == spec.options() and ObservationSpec.infer(case.space, **options) == spec


@pytest.mark.parametrize("layout", [{}, {"image_keys": []}, {"depth_keys": []}, {"segmentation_keys": ["rgb"]}], ids=str)
def test_options_keep_what_was_guessed_and_what_was_left_out(layout):
    space = spaces.Dict({**CAMERA.spaces, "wrist_rgbd": box(channels=8)})
    spec = ObservationSpec.infer(space, **layout)
    assert ObservationSpec.infer(space, **spec.options()) == spec


def test_colours_up_to_1_in_a_space_up_to_255_are_refused_but_a_fade_to_black_is_not():
    space = spaces.Box(0, 255, (3, 16, 16))
    dim = th.linspace(0, 1, 768).view(1, 3, 16, 16)
    with pytest.raises(ValueError, match="its colours lie between 0 and 1"):
        ColorCheck(ImageSpec.infer(space), (0, 255))(dim)
    ColorCheck(ImageSpec.infer(space, value_range=(0, 255)), (0, 255))(dim)
    check = ColorCheck(ImageSpec.infer(space), (0, 255))
    for images in (0 * dim, 255 * dim, dim):
        check(images)
