import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from scipy import ndimage

from sb3_visgen.envs import VisualShift, shifted_envs
from sb3_visgen.envs.effects import ALL_SHIFTS, CAMERA_SHIFTS, SHIFTS
from tests.support.env_checks import check_env, pixels, rollout
from tests.support.models import NoiseEnv


def collect(**kwargs):
    return gym.make("VisGen/Collect-v0", **kwargs)


@pytest.mark.parametrize("shift", SHIFTS)
def test_strength_grades_the_change_and_rewards_stay(shift):
    frames, rewards = rollout(collect(), steps=100)
    distances = []
    for strength in (0, 0.3, 0.6, 1):
        shifted, shifted_rewards = rollout(VisualShift(collect(), shift, strength), steps=100)
        assert shifted_rewards == rewards
        distances.append(np.abs(pixels(shifted).astype(float) - pixels(frames)).mean())
    assert distances[0] == 0 and (np.diff(distances) > 0.5).all()


@pytest.mark.parametrize("shift", dict.fromkeys(SHIFTS + CAMERA_SHIFTS))
def test_shifting_a_stack_equals_stacking_shifted_frames(shift):
    stack = gym.wrappers.FrameStackObservation
    outside, inside = VisualShift(stack(collect(), 3), shift), stack(VisualShift(collect(), shift), 3)
    assert np.array_equal(rollout(outside, steps=40)[0], rollout(inside, steps=40)[0])


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize(
    ("space", "convert"),
    [
        (spaces.Box(0, 255, (3, 48, 48), np.uint8), lambda image: image.transpose(2, 0, 1)),
        (spaces.Box(0, 255, (48, 48, 6), np.uint8), lambda image: np.tile(image, 2)),
        (spaces.Box(-1, 1, (48, 48, 3), np.float64), lambda image: image / 127.5 - 1),
    ],
)
def test_layout_does_not_matter(shift, space, convert):
    converted = VisualShift(gym.wrappers.TransformObservation(collect(), convert, space), shift).reset(seed=0)[0]
    assert space.contains(converted)
    np.testing.assert_allclose(converted, convert(VisualShift(collect(), shift).reset(seed=0)[0]), atol=0.01)


@pytest.mark.parametrize("shift", [shift for shift in SHIFTS if shift not in CAMERA_SHIFTS])
def test_dict_grey_and_depth(shift):
    def make():
        images = {"grey": spaces.Box(0, 255, (20, 30), np.uint8), "rgbd": spaces.Box(0, 1, (1, 20, 20, 4))}
        return NoiseEnv(spaces.Dict(joints=spaces.Box(-1, 1, (3,)), **images))

    clean, shifted = make().reset(seed=0)[0], VisualShift(make(), shift, 1).reset(seed=0)[0]
    assert make().observation_space.contains(shifted)
    assert np.array_equal(clean["joints"], shifted["joints"]) and np.array_equal(
        clean["rgbd"][..., 3], shifted["rgbd"][..., 3]
    )
    assert (clean["grey"] != shifted["grey"]).any() and (clean["rgbd"] != shifted["rgbd"]).any()


def test_overlay_moves_or_comes_from_a_folder(tmp_path):
    env = VisualShift(collect(continuous=True), "overlay")
    assert (env.reset(seed=0)[0] != env.step(np.zeros(2))[0]).any()
    Image.new("RGB", (60, 60), "white").save(tmp_path / "white.png")
    shifted = VisualShift(collect(), "overlay", 1, backgrounds=tmp_path).reset(seed=0)[0]
    np.testing.assert_allclose(shifted, 0.4 * collect().reset(seed=0)[0] + 0.6 * 255, atol=0.51)


def test_shifted_envs_are_named_and_can_be_rebuilt_from_their_spec():
    envs = shifted_envs(collect, ["blur", "noise"], [0.5, 1])
    assert list(envs) == ["train", "blur_0.5", "blur_1", "noise_0.5", "noise_1"]
    assert np.array_equal(gym.make(envs["noise_1"].spec).reset(seed=0)[0], envs["noise_1"].reset(seed=0)[0])
    check_env(lambda **kwargs: VisualShift(collect(**kwargs), "color"))


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (collect(), ["fog"], "color, lighting"),
        (collect(), ["blur", 2], "strength"),
        (gym.make("CartPole-v1"), ["blur"], "image_keys"),
        (NoiseEnv(spaces.Box(0, np.inf, (20, 20, 3))), ["blur"], "value_range"),
    ],
)
def test_bad_arguments(env, arguments, message):
    with pytest.raises(ValueError, match=message):
        VisualShift(env, *arguments)


class DotEnv(NoiseEnv):
    """A dot that moves, in colour and in depth, with its segmentation in `info`."""

    def __init__(self):
        super().__init__(spaces.Box(0, 1, (41, 41, 4)))

    def reset(self, **kwargs):
        super().reset(**kwargs)
        return self._observe()

    def step(self, action):
        *_, truncated, _ = super().step(action)
        image, info = self._observe()
        return image, 0.0, False, truncated, info

    def _observe(self):
        image = np.zeros((41, 41, 4), np.float32)
        image[19:22, 29 + self.steps : 32 + self.steps] = 1
        return image, {"ids": 7 * image[..., 0].astype(int)}


@pytest.mark.parametrize(("shift", "distance"), [("rotate", 20 * np.sin(np.pi / 8)), ("translate", 0.15 * 41)])
def test_camera_shifts_move_colour_and_depth_by_their_strength(shift, distance):
    image = VisualShift(DotEnv(), shift, 1.0, frame_channels=4).reset(seed=0)[0]
    assert set(np.unique(image[..., 3])) == {0, 1}
    assert ndimage.center_of_mass(image[..., 3]) == pytest.approx(ndimage.center_of_mass(image[..., 0]), abs=0.5)
    assert np.hypot(*np.subtract(ndimage.center_of_mass(image[..., 0]), (20, 30))) == pytest.approx(distance, abs=0.1)


@pytest.mark.parametrize("mask", ["ids", lambda frame: frame[..., 0] > 0.5])
def test_the_background_changes_and_the_objects_of_every_frame_stay(mask):
    def make():
        return gym.wrappers.FrameStackObservation(DotEnv(), 3)

    clean, shifted = (np.array(rollout(env)[0]) for env in (make(), VisualShift(make(), "background", 1.0, mask=mask)))
    assert np.array_equal((clean != shifted).any(-1), clean[..., 0] == 0)


def test_a_user_s_function_draws_once_per_episode():
    def dim(frame, strength, rng):
        return frame * (1 - strength * rng.random())

    envs = shifted_envs(DotEnv, [dim], [0.5], frame_channels=4)
    brightness = [image[..., 0].max() for image in rollout(envs["dim_0.5"], steps=9)[0]]
    assert len(set(brightness[:5])) == 1 and len(set(brightness)) == 2 and 0.5 <= min(brightness) < 1


@pytest.mark.parametrize(
    ("shift", "options", "message"),
    [
        ("background", {}, "needs a `mask`"),
        ("background", {"mask": "id"}, "'id'.*ids"),
        ("background", {"mask": lambda frame: frame[1:, :, 0]}, "frame's size"),
        (lambda frame, *_: frame[1:], {}, "shape"),
    ],
)
def test_bad_masks_and_functions_are_named(shift, options, message):
    with pytest.raises(ValueError, match=message):
        VisualShift(DotEnv(), shift, frame_channels=4, **options).reset()


def fixed(observation, space):
    return gym.wrappers.TransformObservation(NoiseEnv(space), lambda _: observation, space)


@pytest.mark.parametrize("shift", CAMERA_SHIFTS)
def test_colour_depth_and_ids_move_together_at_any_size(shift):
    dot = np.zeros((40, 40), np.uint8)
    dot[8:14, 24:30] = 1
    observation = {
        "a_rgb": 255 * dot[None].repeat(3, 0),
        "depth": np.where(dot, 2.5, np.inf),
        "ids": 900 * dot[::2, ::2].astype(int),
    }
    space = spaces.Dict(
        a_rgb=spaces.Box(0, 255, (3, 40, 40), np.uint8),
        depth=spaces.Box(0, np.inf, (40, 40), np.float64),
        ids=spaces.Box(0, 999, (20, 20), np.int64),
    )
    for seed in range(3):
        moved = VisualShift(fixed(observation, space), shift, 1, segmentation_keys=["ids"]).reset(seed=seed)[0]
        assert set(np.unique(moved["depth"])) == {2.5, np.inf} and set(np.unique(moved["ids"])) == {0, 900}
        centre = ndimage.center_of_mass(moved["a_rgb"][0])
        assert (moved["a_rgb"] != observation["a_rgb"]).any()
        assert ndimage.center_of_mass(moved["depth"] == 2.5) == pytest.approx(centre, abs=0.6)
        assert 2 * np.array(ndimage.center_of_mass(moved["ids"])) + 0.5 == pytest.approx(centre, abs=1.1)


def test_each_shift_keeps_the_number_that_seeds_it():
    released = ("color", "lighting", "noise", "blur", "overlay", "rotate", "translate", "zoom", "perspective", "background")
    assert ALL_SHIFTS[:10] == released and {*SHIFTS, *CAMERA_SHIFTS} < set(ALL_SHIFTS)


def test_new_objects_are_shaded_hold_still_and_leave_most_of_the_picture():
    grey = np.full((64, 64, 3), 128, np.uint8)
    env = VisualShift(fixed(grey, spaces.Box(0, 255, grey.shape, np.uint8)), "objects", 1)
    first, later, other = env.reset(seed=0)[0], env.step(env.action_space.sample())[0], env.reset()[0]
    assert np.array_equal(first, later) and not np.array_equal(first, other)
    assert 0.02 < (first != grey).any(2).mean() < 0.25 and len(np.unique(first.reshape(-1, 3), axis=0)) > 50


def test_a_colour_shift_says_that_it_cannot_change_depth():
    space = spaces.Box(0, 65535, (20, 20), np.uint16)
    with pytest.warns(UserWarning, match="no colour, so only rotate"):
        env = VisualShift(NoiseEnv(space), "color", depth_keys=["observation"])
    assert np.array_equal(env.reset(seed=0)[0], NoiseEnv(space).reset(seed=0)[0])


def test_values_outside_the_declared_range_never_come_out_flat():
    space, ramp = spaces.Box(0, 1, (20, 20, 3)), np.linspace(0, 1, 1200, dtype=np.float32).reshape(20, 20, 3)
    with pytest.raises(ValueError, match=r"between 0 and 1, but go from 0 to 255.*`value_range`"):
        VisualShift(fixed(255 * ramp, space), "blur").reset()
    with pytest.raises(ValueError, match="NaN"):
        VisualShift(fixed(np.nan * ramp, space), "blur").reset()
    told = VisualShift(fixed(255 * ramp, space), "color", value_range=(0, 255)).reset(seed=0)[0]
    np.testing.assert_allclose(told / 255, VisualShift(fixed(ramp, space), "color").reset(seed=0)[0], atol=1e-5)
    np.testing.assert_allclose(
        VisualShift(fixed(ramp - 0.5, space), lambda frame, *_: frame).reset()[0], ramp - 0.5, atol=1e-6
    )


def test_a_stack_that_is_padded_with_zeros_stays_so():
    def stack(env):
        return gym.wrappers.FrameStackObservation(env, 3, padding_type="zero")

    assert np.array_equal(
        rollout(VisualShift(stack(collect()), "overlay"))[0], rollout(stack(VisualShift(collect(), "overlay")))[0]
    )


def test_an_option_that_does_not_exist_is_refused():
    with pytest.raises(TypeError, match="'depth_key'"):
        VisualShift(collect(), "color", depth_key=[])


def test_a_shifted_env_can_be_copied():
    env = VisualShift(collect, "color")
    assert np.array_equal(copy.deepcopy(env).reset(seed=0)[0], env.reset(seed=0)[0])
