import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import ndimage
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_visgen import FrontEndExtractor, RobustTrainingCallback, evaluate_generalization, robustify
from sb3_visgen.augmentations import Camera
from sb3_visgen.augmentations.augmenter import ObservationAugmenter
from sb3_visgen.augmentations.labels import ImageLabels
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.alignment import FrameAlignment, _chain, apply_pose, pixel_places
from tests.support.models import IMAGE, NoiseEnv, noise_envs

QUICK = dict(front_end=True, batch_size=16, n_states=40, n_eval_episodes=0, progress_bar=False)


def alignment_of(model):
    return model.policy.features_extractor.front_ends[0].alignment


def test_an_untrained_alignment_moves_nothing():
    alignment, frames = FrameAlignment(3, 20, 50), th.rand(2, 3, 20, 50)
    th.testing.assert_close(alignment.undo(frames, alignment(frames)[-1]), frames, atol=1e-4, rtol=0)


def test_poses_undo_a_quarter_turn_and_a_shift_of_a_wide_frame():
    alignment, frame = FrameAlignment(1, 20, 30), th.rand(1, 1, 20, 30)
    turned = th.zeros_like(frame)
    turned[..., 5:25] = frame[..., 5:25].rot90(-1, (2, 3))
    restored = alignment.undo(turned.roll(3, 3), th.tensor([[0.0, 1.0, 0.3, 0.0]]))
    th.testing.assert_close(restored[..., 5:25], frame[..., 5:25], atol=1e-4, rtol=0)
    assert restored[..., :5].max() < 1e-4


def test_a_correction_comes_before_the_pose():
    (pose, correction), places = th.randn(2, 3, 4), pixel_places(4, 6)
    th.testing.assert_close(apply_pose(_chain(pose, correction), places), apply_pose(pose, apply_pose(correction, places)))


def test_every_frame_of_a_stack_and_its_depth_move_back_alike():
    space = spaces.Box(0, 1, (2, 20, 20, 4))
    (front_end,) = FrontEndExtractor(space, FlattenExtractor, align_frames=True).front_ends
    front_end.repair = lambda colors: colors
    front_end.alignment.looks[0][-1].bias.data = th.tensor([-1.0, 1.0, 0.0, 0.0])  # A quarter turn
    stack = th.rand(3, *space.shape)
    th.testing.assert_close(front_end(stack.rot90(-1, (2, 3))), stack, atol=1e-4, rtol=0)


def test_the_labels_say_where_each_pixel_came_from():
    spec = [{"one_of": [{"camera": {"rotation": 90}}, {"shift": {"pad": 6}}]}, {"greyout": {"p": 0}}]
    augmenter = ObservationAugmenter(ObservationSpec.infer(spaces.Box(0, 1, (3, 20, 30))), spec, np.random.default_rng(0))
    row, column = th.meshgrid(th.arange(20.0), th.arange(30.0), indexing="ij")
    ramps = th.stack([column / 29, row / 19, 0 * row]).expand(16, -1, -1, -1)
    draws = [step.sample(16) for step in augmenter.augmentations]
    (origins,) = ImageLabels(augmenter).origins(draws, ramps.device).values()
    moved = augmenter(ramps, draws)[:, :2]
    is_inside = ((moved > 1e-3) & (moved < 1 - 1e-3)).all(1, keepdim=True)
    expected = (moved - 0.5) * th.tensor([29, 19]).view(2, 1, 1)
    assert 0.3 < is_inside.float().mean() < 0.8 and (origins.isfinite() != is_inside).float().mean() < 0.002
    assert (origins - expected).nan_to_num().abs().max() < 1e-3


class RoomEnv(gym.Env):
    """Say whether the dot is left or right of the room's middle. The camera sees part of the room, turned by `roll`."""

    observation_space, action_space = spaces.Box(0, 255, (3, 40, 40), np.uint8), spaces.Discrete(2)

    def __init__(self, roll=0):
        self.roll = roll

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, room = int(self.np_random.integers(2)), np.full((3, 60, 60), 60, np.uint8)
        room[1, 35:], room[2, :22], room[0, 22:35, 29:31] = 160, 200, 200
        top, left = self.np_random.integers(22, 34), 19 + 14 * self.side + self.np_random.integers(4)
        room[:, top : top + 5, left : left + 5] = 255
        self.image = ndimage.rotate(room, self.roll, (1, 2), reshape=False, order=1)[:, 10:50, 10:50]
        return self.image, {}

    def step(self, action):
        return self.image, 2.0 * (action == self.side) - 1, True, False, {}


@pytest.mark.slow
def test_it_learns_the_roll_of_a_real_camera_and_the_copy_acts_as_if_it_had_not_turned():
    model = PPO("CnnPolicy", RoomEnv(), n_steps=64, n_epochs=4, seed=0).learn(1024)
    robust = robustify(model, RoomEnv(), 1000, against="camera", **QUICK | dict(batch_size=32, n_states=300))
    for roll in (-80, -30, 0, 55):
        frame = th.tensor(RoomEnv(roll).reset(seed=1)[0])[None] / 255
        cos, sin = alignment_of(robust)(frame)[-1][0, :2].tolist()
        assert -np.degrees(np.arctan2(sin, cos)) == pytest.approx(roll, abs=6)
    envs = {"train": RoomEnv(), "turned": RoomEnv(85)}
    before, after = (evaluate_generalization(agent, envs, 100) for agent in (model, robust))
    assert before["train"].mean > 0.9 and before["turned"].mean < 0.5
    assert after["train"].mean > 0.9 and after["turned"].mean > 0.9


@pytest.mark.slow
def test_a_front_end_gains_an_alignment_when_asked_and_then_keeps_it():
    plain = robustify(PPO("CnnPolicy", NoiseEnv(), n_steps=8, batch_size=8), NoiseEnv(), 2, against="color", **QUICK)
    assert alignment_of(plain) is None
    untrained = robustify(plain, NoiseEnv(), 2, against="camera", learning_rate=0, **QUICK)
    weights = untrained.policy.state_dict()
    assert all(th.equal(weights[key], value) for key, value in plain.policy.state_dict().items() if "familiar" not in key)
    aligned = robustify(untrained, NoiseEnv(), 20, against="camera", bfloat16=True, **QUICK)
    assert alignment_of(aligned).looks[0][-1].weight.any()
    later = robustify(aligned, NoiseEnv(), 2, against="color", **QUICK)
    th.testing.assert_close(alignment_of(later).looks.state_dict(), alignment_of(aligned).looks.state_dict())


@pytest.mark.parametrize("against", [None, "camera"])
def test_images_with_statistics_for_each_pixel_are_not_aligned(against):
    env = VecNormalize(noise_envs())
    options = dict(normalize_images=False)
    model = PPO("CnnPolicy", env, n_steps=8, batch_size=8, policy_kwargs=options)
    assert alignment_of(robustify(model, env, 2, against=against, **QUICK)) is None


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("train", ["robustify", "callback"])
@pytest.mark.parametrize(("front_end", "has_depth"), [(True, False), (True, True), (False, False)])
def test_by_default_frames_are_bumped_only_for_a_front_end_that_can_move_all_back(train, front_end, has_depth, monkeypatch):
    moves, transform = [], Camera.transform
    monkeypatch.setattr(Camera, "transform", lambda self, *args: moves.append(self.shift) or transform(self, *args))
    monkeypatch.setattr("sb3_visgen.robust.agreement.Agreement.verdicts", lambda self: {})
    space = spaces.Dict({"rgb": IMAGE} | ({"depth": spaces.Box(0, 9, (1, 36, 36))} if has_depth else {}))
    model = PPO("MultiInputPolicy", NoiseEnv(space), n_steps=16, batch_size=16, n_epochs=2, seed=0)
    if train == "robustify":
        model = robustify(model, NoiseEnv(space), 4, **QUICK | {"front_end": front_end})
    else:
        model.learn(16, RobustTrainingCallback() if front_end else RobustTrainingCallback(warmup=None))
    assert (0.16 in moves) == (front_end and not has_depth)
    assert not front_end or (alignment_of(model) is None) == has_depth
