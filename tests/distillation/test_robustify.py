import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_visgen import DrQ, DrQv2, VisGenExtractor, evaluate_generalization, robustify
from sb3_visgen.adapters.policies import adapt
from sb3_visgen.augmentations import Augmentation
from sb3_visgen.distillation.dataset import Dataset
from sb3_visgen.envs import VisualShift
from sb3_visgen.robust import Context, Outputs
from sb3_visgen.robust.outputs import to_columns
from tests.support.models import IMAGE, NoiseEnv, SideEnv, extractor_kwargs, run_python, same_weights

INVERT = {"inversion": {"p": 0.5}}
QUICK = dict(front_end=False, batch_size=16, n_states=128, n_eval_episodes=0, progress_bar=False)
CONTINUOUS = (SAC, TD3, TQC, CrossQ, DrQ, DrQv2)


def two_images():
    env = SideEnv()
    return th.tensor(np.unique([env.reset(seed=seed)[0] for seed in range(9)], axis=0))


def untrained(algo, env):
    """Any fixed function will do as a teacher."""
    policy_kwargs = extractor_kwargs(VisGenExtractor, backbone="nature", features_dim=32) | {"net_arch": [32]}
    policy = {RecurrentPPO: "CnnLstmPolicy", CrossQ: "MlpPolicy"}.get(algo, "CnnPolicy")
    kwargs = dict(buffer_size=50, learning_starts=4, batch_size=4) if algo in (*CONTINUOUS, DQN, QRDQN) else dict(n_steps=8)
    kwargs |= {DrQ: {"initial_updates": 0}}.get(algo, {})
    policy_kwargs |= {RecurrentPPO: {"lstm_hidden_size": 16}, QRDQN: {"n_quantiles": 5}}.get(algo, {})
    model = algo(policy, env, policy_kwargs=policy_kwargs, seed=0, **kwargs)
    if hasattr(model.policy, "action_net"):
        model.policy.action_net.weight.data *= 300
    for name, parameter in model.policy.named_parameters():
        if "conv.weight" in name and algo in (SAC, TD3, TQC, CrossQ, DQN, QRDQN):
            parameter.data *= 4  # PyTorch's default initialisation all but hides the image.
    return model


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("algo", [PPO, A2C, MaskablePPO, RecurrentPPO, DQN, QRDQN, *CONTINUOUS])
@pytest.mark.slow
def test_the_copy_says_of_augmented_images_what_the_original_says_of_clean_ones(algo):
    env = SideEnv(continuous=algo in CONTINUOUS)
    model = untrained(algo, env)
    original = copy.deepcopy(model.policy.state_dict())
    robust = robustify(
        model,
        SideEnv(env.continuous),
        300 if algo is DQN else 150,
        augmentation=INVERT,
        clean_share=0,
        **QUICK | {"batch_size": 32},
    )
    th.testing.assert_close(model.policy.state_dict(), original, rtol=0, atol=0)
    assert type(robust) is algo and robust.policy.state_dict().keys() == original.keys()

    images = two_images()
    context = Context(memory=th.zeros(2, 4, 1, 16), starts=th.ones(2), probes=th.full((2, 1, 1), 0.3))
    model.policy.set_training_mode(False)
    wanted = to_columns(adapt(model.policy).outputs(images, context))
    before, after = (to_columns(adapt(agent.policy).outputs(255 - images, context)) for agent in (model, robust))
    checked = wanted.keys() & {"log_probs", "action", "value", "q", "critics"}
    assert checked in ({"log_probs", "value"}, {"q"}, {"action", "critics"})
    for key in checked:
        assert (after[key] - wanted[key]).norm() < 0.5 * (before[key] - wanted[key]).norm(), key

    for name, network in robust.policy.named_children():
        if name.endswith("_target"):
            assert same_weights(network, getattr(robust.policy, name.removesuffix("_target")))
    assert robust.learn(16)._n_updates > 0


@pytest.fixture(scope="module")
def collect_agent():
    env = make_vec_env("VisGen/Collect-v0", 16, seed=0)
    settings = dict(n_steps=32, batch_size=128, n_epochs=3, learning_rate=5e-4, gamma=0.9, ent_coef=0.01)
    return PPO("CnnPolicy", env, seed=0, **settings).learn(14_000)


@pytest.mark.slow
def test_a_trained_agent_becomes_robust_and_needs_no_plugin(collect_agent, tmp_path, capsys):
    robust = robustify(collect_agent, "VisGen/Collect-v0", 1500, front_end=False, n_states=4000, n_eval_episodes=50)
    output = capsys.readouterr()
    assert "The seen return went from" in output.out and "1500/1500" in output.err
    before, after = (evaluate_generalization(agent, "VisGen/Collect-v0", 200) for agent in (collect_agent, robust))
    assert after["train"].mean > 0.9 and after["color_hard"].mean > before["color_hard"].mean + 0.1

    robust.save(tmp_path / "robust")
    script = """
import sys, torch
sys.modules["sb3_visgen"] = None
from stable_baselines3 import PPO
policy = PPO.load(sys.argv[1]).policy
actor = torch.nn.Sequential(policy.features_extractor, policy.action_net)
print(torch.jit.trace(actor, torch.zeros(1, 3, 48, 48))(torch.ones(1, 3, 48, 48)).argmax().item())
"""
    white = np.full((3, 48, 48), 255, np.uint8)
    assert int(run_python("-c", script, tmp_path / "robust")) == robust.predict(white, deterministic=True)[0]


class ColorEnv(SideEnv):
    """Colour is the only cue."""

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.image = np.zeros(IMAGE.shape, np.uint8)
        self.image[self.side] = 255
        return self.image, {"side": np.array([2.0 * self.side - 1], np.float32)}


@pytest.mark.filterwarnings("error:The seen return fell")
@pytest.mark.parametrize("options", [{}, {"augmentation": "convolution"}, {"against": "lighting"}], ids=str)
@pytest.mark.slow
def test_the_seen_return_is_kept_when_colour_is_the_cue(options):
    model = PPO("CnnPolicy", ColorEnv(), n_steps=64, n_epochs=4, seed=0).learn(384)
    robust = robustify(model, ColorEnv(), 100, **QUICK | {"n_eval_episodes": 30}, **options)
    assert evaluate_generalization(robust, {"train": ColorEnv()})["train"].mean == 1


@pytest.mark.parametrize("observe", ["side", lambda obs, info: info["side"]])
@pytest.mark.parametrize("student_class", [PPO, SAC])
@pytest.mark.slow
def test_a_teacher_on_states(observe, student_class):
    teacher = PPO("MlpPolicy", NoiseEnv(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))), policy_kwargs={"net_arch": []})
    teacher.policy.action_net.weight.data.fill_(1.0)
    student = untrained(student_class, ColorEnv(True))
    settings = QUICK | dict(student=student, teacher_observation=observe, augmentation="shift", n_eval_episodes=5)
    pupil = robustify(teacher, ColorEnv(True), 100, **settings)
    assert type(pupil) is student_class and pupil is not student
    assert evaluate_generalization(pupil, {"a": ColorEnv(True)})["a"].mean > 0.9


def test_dict_observations_with_stacks_and_statistics():
    space = spaces.Dict(camera=spaces.Box(0, 255, (36, 36, 3), np.uint8), joints=spaces.Box(0, 9, (2,)))
    venv = VecFrameStack(VecNormalize(make_vec_env(lambda: NoiseEnv(space), 2), norm_obs_keys=["joints"]), 2)
    model = A2C("MultiInputPolicy", venv, seed=0).learn(10)
    count, state = venv.obs_rms["joints"].count, th.get_rng_state()
    first, second = (robustify(model, env, 3, **QUICK) for env in (venv, venv))
    assert same_weights(first.policy, second.policy) and not same_weights(first.policy, model.policy)
    assert venv.obs_rms["joints"].count == count and venv.training and th.equal(state, th.get_rng_state())
    assert not same_weights(robustify(model, NoiseEnv(space), 3, **QUICK).policy, model.policy)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"gradient_steps": 0}, "gradient_steps"),
        ({"augmentation": "fog"}, "convolution"),
        ({"against": ["colour"]}, "'colour'.*color, lighting"),
        ({"against": "color", "augmentation": "shift"}, "not both"),
        ({"augmentation": None, "front_end": True}, "needs some"),
        ({"augmentation": {"background": {"mask": "ids"}}}, "`info` has only"),
        ({"teacher_observation": "state"}, "student"),
        ({"env": "CartPole-v1"}, "The model observes"),
    ],
)
def test_bad_arguments(kwargs, message):
    with pytest.raises(ValueError, match=message):
        robustify(PPO("CnnPolicy", SideEnv()), **{"env": SideEnv()} | kwargs)


def recorder(batches):
    class Recorder(Augmentation):
        def transform(self, x, draws):
            batches.append(x.float())
            return x

    return Recorder()


@pytest.mark.parametrize("n_stack", [1, 2])
def test_under_vec_normalize_the_raw_pixels_are_augmented(n_stack):
    def make():
        return VecFrameStack(VecNormalize(DummyVecEnv([SideEnv]), clip_obs=0.5), n_stack, "first")

    model, batches, losses = PPO("CnnPolicy", make(), n_steps=64, policy_kwargs={"normalize_images": False}, seed=0), [], []
    model.learn(64).policy.action_net.weight.data *= 300
    settings = QUICK | dict(augmentation=recorder(batches), learning_rate=0, bfloat16=False)
    robustify(model, make(), 3, callback=lambda variables, _: not losses.append(variables["loss"]), **settings)
    assert th.equal(th.cat(batches)[:, -1].unique(dim=0), two_images() / 255)
    assert max(losses) < 1e-3, "The student must see what its teacher saw."


class MovingDot(NoiseEnv):
    def reset(self, **kwargs):
        super().reset(**kwargs)
        return self._observe()

    def step(self, action):
        truncated, (image, info) = super().step(action)[3], self._observe()
        return image, 0.0, False, truncated, info

    def _observe(self):
        image = np.zeros(IMAGE.shape, np.uint8)
        image[:, 9, self.np_random.integers(36)] = 255
        return image, {"ids": image[0] // 255}


def test_a_segmentation_from_info_is_stacked_as_the_frames_are():
    def make():
        return gym.wrappers.FrameStackObservation(MovingDot(), 3)

    model, batches = PPO("CnnPolicy", make(), policy_kwargs=extractor_kwargs(VisGenExtractor)), []
    robustify(model, make, 5, augmentation=[{"background": {"mask": "ids"}}, recorder(batches)], n_envs=2, **QUICK)
    frames = th.cat(batches).flatten(0, 1)
    assert (frames[:, :, 9] == 1).all(1).any(1).all() and (frames.mean((1, 2, 3)) > 0.01).float().mean() > 0.9


def test_each_frame_is_stored_once():
    frames = np.random.default_rng(0).integers(256, size=(52, 3, 20, 20), dtype=np.uint8)
    dataset = Dataset(spaces.Box(0, 255, (9, 20, 20), np.uint8), 50, 1, 1)
    for step in range(50):
        dataset.add(frames[step : step + 3].reshape(1, 9, 20, 20), {}, Outputs(th.tensor([step])))
    observations, _, labels = dataset.sample(30, th.device("cpu"))
    assert np.array_equal(observations, frames[labels.action[:, None] + th.arange(3)].reshape(30, 9, 20, 20))
    assert dataset.tables[0]["observation"].max() == 51


@pytest.mark.slow
def test_a_split_that_the_copy_was_distilled_on_is_never_called_unseen(tmp_path):
    def make(split="train"):
        return gym.make("VisGen/Collect-v0", split=split)

    model = PPO("CnnPolicy", make())
    for env in (make("color_hard"), VisualShift(make(), "blur")):
        model = robustify(model, env, 1, save_path=tmp_path / "copy", **QUICK)
    envs = {name: make(name) for name in ("train", "color_easy", "color_hard")}
    envs |= {name: VisualShift(make(), name) for name in ("blur", "noise")}
    result = evaluate_generalization(PPO.load(tmp_path / "copy"), envs, 1)
    assert result.unseen == ["color_easy", "noise"] and "color_hard (seen in robustify)" in str(result)
