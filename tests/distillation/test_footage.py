"""``robustify`` with footage of a place."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_visgen import DrQv2, robustify
from sb3_visgen.distillation.place_mix import place_mix
from sb3_visgen.observations.entries import to_tensors
from sb3_visgen.observations.spec import ObservationSpec
from sb3_visgen.robust.agent import as_agent
from sb3_visgen.robust.episodes import Episodes
from sb3_visgen.robust.mix import Mix
from sb3_visgen.robust.recordings import Recordings
from tests.diagnosis.scenes import table
from tests.robust.test_place_view import NEW_ROOM, moved
from tests.support.models import ACTIONS, IMAGE, NoiseEnv, noise_envs, pixel_model, same_weights
from tests.support.recordings import QUICK, Net, frames, numbered, with_front_end, write_onnx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def as_bytes(scene):
    return (255 * scene).round().byte().numpy()


SEEN = as_bytes(table(0, size=(36, 36)))
FOOTAGE = as_bytes(table(1, NEW_ROOM, size=(36, 36)))
BUMPED = as_bytes(moved(table(1, NEW_ROOM, size=(36, 36)), 0.1, 0, 0, 1))
TWO_CAMERAS = spaces.Dict(front=IMAGE, wrist=IMAGE)


def repairs_of(robust):
    return list(as_agent(robust).find_front_end().repairs.values())


def ppo(space=IMAGE, algo=PPO, **options):
    return algo("MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy", NoiseEnv(space), 0.1, 8, 8, **options)


class Stop:
    """A callback that notes the number of each update, and interrupts the run after ``last``."""

    def __init__(self, last=None):
        self.last, self.updates = last, []

    def __call__(self, variables, _):
        self.updates.append(variables["n_updates"])
        if self.updates[-1] == self.last:
            raise KeyboardInterrupt
        return True


class BallFinder(nn.Module):
    """Says where the red things are."""

    def forward(self, images):
        redness = (images[:, 0] - images[:, 1:].mean(1)) / 255
        weights, places = (20 * redness).flatten(1).softmax(1).view_as(redness), th.linspace(-1, 1, images.shape[-1])
        return th.stack([weights.sum(1) @ places, weights.sum(2) @ places], dim=1)


@pytest.mark.slow
def test_fitting_to_footage_beats_the_same_updates_without_it():
    def in_place(seed):
        """A sticker on the table is redder than the ball."""
        scene = table(seed, NEW_ROOM, size=(36, 36))
        scene[..., 22:25, 22:25] = th.tensor([1.0, 0.0, 0.35]).view(3, 1, 1)
        return 255 * scene

    seen, clean, there = as_bytes(table(0, n=200, size=(36, 36))), 255 * table(2, size=(36, 36)), in_place(2)
    options = QUICK | dict(gradient_steps=400, batch_size=32, against=["background", "color"], bfloat16=False)
    general, fitted = (robustify(BallFinder(), seen, footage=given, **options) for given in (None, in_place(1).byte().numpy()))
    errors = [(agent(there) - BallFinder()(clean)).norm(dim=1).mean().item() for agent in (BallFinder(), general, fitted)]
    assert errors[2] < min(errors[:2]) / 2
    assert th.equal(fitted(clean), BallFinder()(clean))


AGENTS = {
    "sac": lambda _: SAC("CnnPolicy", NoiseEnv(action_space=ACTIONS), buffer_size=8),
    "dqn": lambda _: DQN("MlpPolicy", NoiseEnv(), buffer_size=8),
    "maskable": lambda _: ppo(algo=MaskablePPO),
    "recurrent": lambda _: RecurrentPPO("MlpLstmPolicy", NoiseEnv(), policy_kwargs={"lstm_hidden_size": 8}),
    "crops": lambda _: pixel_model(DrQv2, IMAGE, augmentation={"crop": {"size": 24}}),
    "policy": lambda _: ppo().policy,
    "module": lambda _: Net(),
    "onnx": lambda folder: write_onnx(folder / "agent.onnx"),
    "function": lambda _: lambda images: images.mean((2, 3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", AGENTS)
def test_every_kind_of_agent_is_fitted_and_fitted_again(kind, tmp_path, require):
    if kind == "onnx":
        require("onnxruntime")
    first = robustify(AGENTS[kind](tmp_path), SEEN, footage=BUMPED, bfloat16=True, **QUICK)
    (before,) = repairs_of(first)
    (after,) = repairs_of(robustify(first, SEEN, footage=FOOTAGE, bfloat16=False, **QUICK))
    assert before.alignment.looks[0][-1].weight.any() and not same_weights(before.alignment, after.alignment)
    assert all(weights.isfinite().all() for weights in after.state_dict().values())


LAYOUTS = {
    "grey stack": (spaces.Box(0, 255, (4, 20, 20), np.uint8), {"frame_channels": 1}, True),
    "tiny and wide": (spaces.Box(0, 255, (6, 16, 27), np.uint8), {}, True),
    "floats, channels last": (spaces.Box(-1, 1, (20, 24, 3)), {}, True),
    "RGB-D": (spaces.Box(0, 1, (2, 20, 20, 4)), {"frame_channels": 4}, True),
    "depth apart": (spaces.Dict(rgb=IMAGE, depth=spaces.Box(0, 9, (1, 36, 36)), gear=spaces.Discrete(3)), {}, False),
    "standardised": (spaces.Box(0, 255, (3, 20, 20), np.uint8), {}, False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_is_fitted_and_is_aligned_if_all_of_it_can_move_back(name):
    space, layout, aligns = LAYOUTS[name]
    env = noise_envs(observation_space=space)
    env = VecNormalize(env) if name == "standardised" else env
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    robust = robustify(PPO(policy, env, n_steps=8, batch_size=8), env, footage=BUMPED, **QUICK, **layout)
    (repair,) = repairs_of(robust)
    assert (repair.alignment is not None) == aligns and repair.familiar_change.all()


def shown_in(footage):
    """What the mix makes of grey frames from two cameras, if its usual change makes them white."""
    seen = {key: numbered([100] * 200) for key in TWO_CAMERAS}
    spec, cpu = ObservationSpec.infer(TWO_CAMERAS), th.device("cpu")
    source = Recordings(Episodes(lambda places: {key: x[places] for key, x in seen.items()}, np.array([200])), TWO_CAMERAS)
    agent = as_agent(lambda images: images["front"][:, 0, 0, :1] * 0 + 1)
    agent.connect(spec)
    changes, digest, *_ = place_mix(footage, th.ones_like, agent, source, Mix(spec, None, 0, cpu), True, 0)
    shown = Mix(spec, changes, 0, cpu).changed(to_tensors(seen, cpu), {}, 200)
    return {key: images.mean((1, 2, 3)).round() for key, images in shown.items()}, digest


def test_each_camera_gets_its_own_footage_and_some_samples_keep_the_usual_changes():
    shades, _ = shown_in({"front": numbered([30] * 20), "wrist": numbered([200] * 20)})
    assert set(shades["front"].tolist()) == {30, 255} and set(shades["wrist"].tolist()) == {200, 255}
    assert 0.7 < (shades["front"] == 30).float().mean() < 0.9


def test_a_camera_that_was_not_filmed_always_gets_the_usual_changes():
    (shades, digest), (_, other) = (shown_in({key: numbered([30] * 20)}) for key in TWO_CAMERAS)
    assert set(shades["front"].tolist()) == {30, 255} and set(shades["wrist"].tolist()) == {255}
    assert digest != other


@pytest.mark.parametrize(("footage", "aligns"), [(FOOTAGE, False), (BUMPED, True)], ids=["in place", "bumped"])
def test_without_a_bump_only_footage_of_a_moved_camera_brings_an_alignment(footage, aligns):
    (repair,) = repairs_of(robustify(Net(), SEEN, footage=footage, against="color", **QUICK))
    assert (repair.alignment is not None) == aligns


def test_an_alignment_learns_the_place_even_if_nothing_moves_there():
    robust = robustify(Net(), SEEN, **QUICK)
    fitted = robustify(robust, SEEN, footage=FOOTAGE, against="color", **QUICK)
    assert not same_weights(repairs_of(robust)[0].alignment, repairs_of(fitted)[0].alignment)


@pytest.mark.parametrize(("found", "learns"), [(0.11, False), (0, True), (-0.1, True), (0.16, True)])
def test_an_alignment_that_finds_the_move_by_itself_is_left_alone(found, learns):
    """The scene has moved right by 0.1 of the width."""
    robust = with_front_end(Net(), align=True)
    (before,) = robust.front_end.repairs
    before.alignment.looks[0][-1].bias.data[2] = 2 * found / 0.3
    (after,) = repairs_of(robustify(robust, SEEN, footage=BUMPED, **QUICK))
    assert same_weights(before.alignment.looks, after.alignment.looks) != learns


@pytest.mark.parametrize(
    ("make", "footage", "n_updates"),
    [
        (Net, FOOTAGE, 3000),
        (lambda: with_front_end(Net(), align=True), None, 3000),
        (lambda: with_front_end(Net(), align=True), FOOTAGE, 1000),
        (lambda: with_front_end(Net()), FOOTAGE, 3000),
    ],
    ids=["no front end", "no footage", "going on", "a new alignment"],
)
def test_only_a_front_end_that_has_all_its_parts_goes_on_for_fewer_updates(make, footage, n_updates, monkeypatch):
    planned = []
    monkeypatch.setattr("sb3_visgen.robust.trainer.Trainer.train", lambda self, _: planned.append(self.expected_updates))
    robustify(make(), SEEN, footage=footage, **QUICK | {"gradient_steps": None})
    assert planned == [n_updates]


def test_a_stopped_run_goes_on_only_with_the_same_footage(tmp_path):
    agent, options = ppo(), QUICK | {"save_path": tmp_path / "fitted"}
    with pytest.raises(KeyboardInterrupt):
        robustify(agent, SEEN, footage=BUMPED, callback=Stop(2), **options)
    for other in (FOOTAGE, None):
        with pytest.raises(ValueError, match="other settings: another footage"):
            robustify(agent, SEEN, footage=other, **options)
    robustify(agent, SEEN, footage=BUMPED.transpose(0, 2, 3, 1), callback=(rest := Stop()), **options)
    assert rest.updates[0] == 3 and [file.name for file in tmp_path.iterdir()] == ["fitted.zip"]


@pytest.mark.slow
def test_a_recurrent_agent_in_more_envs_than_its_states_can_follow_is_fitted_stopped_and_resumed(tmp_path):
    agent = AGENTS["recurrent"](None)
    options = QUICK | {"save_path": tmp_path / "fitted", "footage": FOOTAGE, "n_states": 96}
    with pytest.raises(KeyboardInterrupt):
        robustify(agent, noise_envs(4, length=16), callback=Stop(2), **options)
    robustify(agent, noise_envs(4, length=16), callback=(rest := Stop()), **options)
    assert rest.updates[0] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"footage": FOOTAGE, "front_end": False}, "does not go with `front_end=False`"),
        ({"footage": FOOTAGE[:19]}, "at least 20 frames are needed, and it has 19"),
        ({"footage": "absent.mp4"}, "absent.mp4"),
        ({"footage": frames(30, (7,))}, "each row of the footage has"),
        ({"footage": FOOTAGE, "augmentation": None}, "so it needs some"),
    ],
)
def test_a_wrong_call_is_named_and_leaves_no_file(options, message, tmp_path):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        robustify(Net(), SEEN, save_path=tmp_path / "fitted", **options, **QUICK)
    assert not list(tmp_path.iterdir())


def test_footage_of_a_camera_that_the_agent_lacks_is_refused():
    with pytest.raises(ValueError, match="so say which of them the footage is from"):
        robustify(ppo(TWO_CAMERAS), NoiseEnv(TWO_CAMERAS), footage={"ceiling": FOOTAGE}, **QUICK)


@pytest.mark.parametrize("channel", [0, 2], ids=["the ball", "the horizon"])
def test_an_agent_that_acts_on_its_background_is_not_fitted(channel):
    class Follower(nn.Module):
        def forward(self, images):
            rows = images[:, channel].mean(2)
            return (rows @ th.linspace(-1, 1, 36) / rows.sum(1).clamp(min=1))[:, None]

    seen = np.zeros((100, 3, 36, 36), np.uint8)
    for frame, (horizon, row) in zip(seen, np.random.default_rng(0).integers(10, 27, (100, 2)), strict=True):
        frame[2, :horizon], frame[2, horizon:] = 80, 30
        frame[0, row : row + 3, 16:19] = 255
    with pytest.raises(ValueError, match="acts on its background") if channel else nullcontext():
        assert repairs_of(robustify(Follower(), seen, footage=seen, **QUICK))


def test_an_agent_that_sees_no_colour_is_refused():
    space = spaces.Dict(depth=spaces.Box(0, 9, (1, 36, 36)))
    with pytest.raises(ValueError, match="repairs colour, and there is none"):
        robustify(ppo(space), NoiseEnv(space), footage=FOOTAGE, **QUICK)
